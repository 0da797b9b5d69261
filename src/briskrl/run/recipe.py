"""Makes the actors and the algorithm of a run."""

from contextlib import ExitStack, closing
from dataclasses import dataclass

import cloudpickle

from briskrl.acting.actor import Actor
from briskrl.acting.selector import ActionSelector, Exploration
from briskrl.algorithms.a2c import A2C
from briskrl.algorithms.a3c import A3C, A3CSettings, Gradients
from briskrl.algorithms.apex import ApeXSettings, FirstErrors
from briskrl.algorithms.dfp import DFP, DFPSettings
from briskrl.algorithms.dqn import DQNSettings
from briskrl.algorithms.experience import Experience
from briskrl.algorithms.impala import IMPALA, IMPALASettings
from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.on_policy import OnPolicyLearner, OnPolicySettings
from briskrl.algorithms.ppo import PPO, PPOSettings
from briskrl.algorithms.q_agent import QAgent
from briskrl.algorithms.q_learner import QLearner
from briskrl.algorithms.trajectories import Trajectories
from briskrl.core.protocols import ActorPostprocess, Algorithm
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import draw_seed, generator
from briskrl.core.specs import ModelSpec
from briskrl.envs.task import Task
from briskrl.replay.buffer import Replay
from briskrl.run import model
from briskrl.run.layout import Layout
from briskrl.settings.schema import Settings

_SAMPLES_PER_STEP = 4  # that learning gets through in the time of one step
_WithReplay = DQNSettings | ApeXSettings | DFPSettings


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to make its actor."""

    task: Task  # the one that is evaluated, and that the saved policy plays
    spec: ModelSpec
    settings: Settings
    encoder: model.EncoderFactory | None
    listed: tuple[Task, ...] = ()  # if there are several, which the environments take in turn

    def actor(self, engine: str, numbers: list[int], life: int = 0) -> Actor:
        """An actor that replaces a dead one has a later `life`, and so plays other episodes."""
        run, s, tasks = self.settings.run, self.settings.algorithm, self.listed or (self.task,)
        exploration = Exploration()
        if isinstance(s, _WithReplay):
            powers = s.epsilon_powers(run.num_envs)[numbers[0] : numbers[-1] + 1]
            exploration = Exploration(powers, s.epsilon_hold if isinstance(s, DQNSettings) else 1)
        network = model.network(self.spec, engine, self.encoder)
        shape = (run.rollout_length, len(numbers), numbers[0])
        selector = ActionSelector(self.spec, network, *shape, exploration)
        seed = draw_seed(generator(run.seed, "lives", life)) if life else run.seed
        postprocess = self._postprocess(engine, len(numbers))
        with ExitStack() as stack:  # closes them, unless an actor comes to own them
            envs = {n: stack.enter_context(closing(tasks[n % len(tasks)].make())) for n in numbers}
            actor = Actor(envs, selector, self.settings.env, run.rollout_length, seed, postprocess)
            stack.pop_all()
        return actor

    def why_unsendable(self) -> str | None:
        try:
            cloudpickle.dumps((self.task, self.listed, self.encoder))
        except Exception as error:  # pickling runs the user's own code, which may raise anything
            return f"the environment can't be sent to another process ({error})"
        return None

    @property
    def effort(self) -> float:
        """Roughly what a training step costs, in steps that only act."""
        s = self.settings.algorithm
        if not isinstance(s, _WithReplay):
            return 1.0
        return 1 + s.minibatch_size / s.periods[0] / _SAMPLES_PER_STEP

    def _experience(self, s: _WithReplay) -> Experience:
        run, spec = self.settings.run, self.spec
        exponent, stride = 0.0, 1
        if not isinstance(s, DFPSettings):
            exponent, stride = s.priority_exponent * s.prioritized, s.stride(bool(spec.memory))
        rng = generator(run.seed, "replay")
        replay = Replay(spec, s.replay_steps, run.num_envs, exponent, rng, stride)
        normalizer = Normalizer(spec, Scaling(spec), s.mute_slow_pixels)
        return Experience(s, replay, normalizer, run.horizon, run.num_envs)

    def algorithm(self, layout: Layout) -> Algorithm:
        s, run, spec = self.settings.algorithm, self.settings.run, self.spec
        if isinstance(s, _WithReplay):
            experience = self._experience(s)
            scaling = experience.normalizer.scaling
            parts = (self.settings, spec, scaling, layout, self.encoder)
            if isinstance(s, DFPSettings):
                assert spec.future is not None
                return DFP(s, spec.future, model.future_engine(*parts), experience)
            q_learner = QLearner(s, model.q_engine(*parts), experience.replay, scaling)
            return QAgent(s, q_learner, experience)
        assert isinstance(s, OnPolicySettings)
        learner = self._learner(s, layout)
        if isinstance(s, PPOSettings):
            waiting = self._waiting(run.num_envs) if s.asynchronous else None
            return PPO(s, learner, generator(run.seed, "minibatches"), waiting)
        if isinstance(s, IMPALASettings):
            return IMPALA(s, learner, self._waiting(s.batch_trajectories))
        return A3C(s, learner) if isinstance(s, A3CSettings) else A2C(learner)

    def _waiting(self, width: int) -> Trajectories:
        return Trajectories(Rollout.empty(self.spec, self.settings.run.rollout_length, width))

    def _learner(self, s: OnPolicySettings, layout: Layout) -> OnPolicyLearner:
        spec, scaling = self.spec, Scaling(self.spec)
        engine = model.engine(self.settings, spec, scaling, layout, self.encoder)
        normalizer = Normalizer(spec, scaling, s.mute_slow_pixels)
        return OnPolicyLearner(s, engine, normalizer, self.settings.run.horizon, bool(spec.memory))

    def _postprocess(self, engine: str, width: int) -> ActorPostprocess | None:
        s = self.settings.algorithm
        if isinstance(s, A3CSettings):
            return Gradients(s, self._learner(s, Layout(cores=1, engine=engine)), width)
        if isinstance(s, ApeXSettings) and s.prioritized:
            return FirstErrors(s, self.spec, self.settings.run.rollout_length, width)
        return None
