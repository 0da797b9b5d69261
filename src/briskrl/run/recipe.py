"""Makes the actors and the agent of a run."""

import functools
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

import cloudpickle

from briskrl.acting.actor import Actor
from briskrl.acting.selector import ActionSelector
from briskrl.algorithms.agent import Agent
from briskrl.algorithms.setup import Setup
from briskrl.core.distribution import Exploration
from briskrl.core.errors import InputError
from briskrl.core.model import Network
from briskrl.core.protocols import Environment, Goals
from briskrl.core.seeds import draw_seed, generator
from briskrl.core.specs import PolicySpec
from briskrl.envs.checks.rewards import RewardTrial
from briskrl.envs.task import Task
from briskrl.run import networks
from briskrl.run.layout import Layout
from briskrl.settings.schema import Settings


@dataclass(frozen=True)
class Recipe:
    """All that a worker needs to make its actor."""

    task: Task  # the one that is evaluated, and that the saved policy plays
    spec: PolicySpec
    settings: Settings
    encoder: networks.EncoderFactory | None = None
    listed: tuple[Task, ...] = ()  # if there are several, which the environments take in turn
    notes: tuple[str, ...] = ()  # from the algorithm, for the user
    has_kernels: bool = True  # whether the algorithm's losses do
    rewards: RewardTrial = field(default_factory=RewardTrial)

    def network(self, engine: str) -> Network:
        """Actors act on kernels even while PyTorch learns, unless an MLP was asked to run on it.

        Between an environment's steps PyTorch runs on cold caches, and takes several times as long.
        """
        is_asked = engine == "torch" and self.spec.network == "mlp" and self.has_kernels
        return networks.network(self.spec, "torch" if is_asked else "compiled", self.encoder)

    def actor(
        self, engine: str, numbers: list[int], life: int = 0, first: Environment | None = None
    ) -> Actor:
        """An actor that replaces a dead one has a later `life`, and so plays other episodes.

        `first` is environment 0, if that is made already.
        """
        run = self.settings.run
        exploration = Exploration()
        if shared := self.settings.needs.exploration:
            exploration = shared._replace(powers=shared.powers[numbers[0] : numbers[-1] + 1])
        selector = ActionSelector(
            self.spec,
            self.network(engine),
            length=run.rollout_length,
            width=len(numbers),
            first=numbers[0],
            exploration=exploration._replace(longest_hold=self.settings.algorithm.longest_hold),
        )
        seed = draw_seed(generator(run.seed, "lives", life)) if life else run.seed
        postprocess = None
        if make := self.settings.definition.postprocess:
            postprocess = make(self._setup(Layout(cores=1, engine=engine)), len(numbers))
        with ExitStack() as stack:  # closes them, unless an actor comes to own them
            envs = {
                n: first if first and not n else stack.enter_context(closing(self._make(n)))
                for n in numbers
            }
            actor = Actor(envs, selector, self.settings.env, run.rollout_length, seed, postprocess)
            stack.pop_all()
        return actor

    def instance_seed(self, number: int) -> int:
        return draw_seed(generator(self.settings.run.seed, "instance", number))

    def _make(self, number: int) -> Environment:
        tasks = self.listed or (self.task,)
        try:
            return tasks[number % len(tasks)].make(seed=self.instance_seed(number))
        except InputError as error:
            raise InputError(
                f"{error}. That was environment {number}, with others open. If only so many "
                "can be, lower num_envs. Evaluation takes one more, but for --set num_envs=1."
            ) from error

    def agent(self, layout: Layout, goals: Goals | None = None) -> Agent:
        return Agent(self.settings.definition, self._setup(layout, goals))

    def why_unsendable(self) -> str | None:
        for what, parts in (
            ("environment", (self.task, self.listed, self.encoder)),
            ("algorithm", self.settings.definition),
        ):
            try:
                cloudpickle.dumps(parts)
            except (
                Exception
            ) as error:  # pickling runs the user's own code, which may raise anything
                return f"the {what} can't be sent to another process ({error})"
        return None

    def _setup(self, layout: Layout, goals: Goals | None = None) -> Setup:
        settings = self.settings
        return Setup(
            settings=settings.algorithm,
            objectives=settings.definition.objectives,
            spec=self.spec,
            shape=settings.shape,
            horizon=settings.run.horizon_at(steps=0, seconds=0),
            seed=settings.run.seed,
            goals=goals,
            is_pretrained=settings.run.is_pretrained,
            make_model=functools.partial(
                networks.model,
                settings,
                self.spec,
                encoder=self.encoder,
                engine=layout.engine,
                device=layout.device,
                threads=layout.threads,
            ),
        )
