"""Makes the actors and the agent of a run."""

import functools
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import msgspec

from briskrl.acting.actor import Actor
from briskrl.acting.collector import Collector
from briskrl.acting.feedback import UNREWARDED_SHARE
from briskrl.acting.player import Player
from briskrl.acting.selector import ActionSelector, WideNetwork
from briskrl.algorithms.agent import Agent
from briskrl.algorithms.setup import Setup
from briskrl.core.distribution import Exploration
from briskrl.core.errors import InputError
from briskrl.core.model import Network
from briskrl.core.protocols import ActorPostprocess, Goals, Worker
from briskrl.core.seeds import draw_seed, generator
from briskrl.core.specs import PolicySpec
from briskrl.envs.checks.rewards import RewardTrial
from briskrl.envs.task import Task
from briskrl.envs.vector import Matchmaking
from briskrl.run.plan import networks
from briskrl.run.plan.layout import Layout
from briskrl.settings.schema import Settings
from briskrl.system.machine import usable_cores

_COMPILED_WORTH = 0.2  # a step in a kernel takes about a fifth of the time of one from Python


@dataclass(frozen=True)
class RunSpec:
    """All that a worker needs to make its actor."""

    task: Task  # the one that is evaluated, and that the saved policy plays
    policy: PolicySpec
    settings: Settings
    encoder: networks.EncoderFactory | None = None
    listed: tuple[Task, ...] = ()  # if there are several, which the environments take in turn
    notes: tuple[str, ...] = ()  # from the algorithm, for the user
    has_kernels: bool = True  # whether the algorithm's losses do
    rewards: RewardTrial = field(default_factory=RewardTrial)
    other_policies: tuple[PolicySpec, ...] = ()  # if some agents have policies of their own
    # While it is open whether the agents compete: the settings that would change if they did.
    if_competitive: dict[str, Any] = field(default_factory=dict)
    rollouts_at_once: int = 1  # that an actor plays as one; see `train.interleaving`

    @property
    def policies(self) -> tuple[PolicySpec, ...]:
        return (self.policy, *self.other_policies)

    @property
    def tries_target_early(self) -> bool:
        """Exploration keeps training scores below the policy's own. But a game's episodes are long,
        so it is tried early only if its training scores would never get there."""
        is_cheap = bool(self.settings.evaluation.eval_episodes) and not self.task.is_game
        return is_cheap or self.policy.distribution.has_epsilon

    @property
    def step_worth(self) -> float:
        """The time of a training step over that of an evaluation step, which is always Python's."""
        return _COMPILED_WORTH if self.settings.is_compiled else 1.0

    def network(self, engine: str, policy: int = 0) -> Network:
        """Actors act on kernels even while PyTorch learns, unless an MLP was asked to run on it.

        Between an environment's steps PyTorch runs on cold caches, and takes several times as long.
        """
        is_asked = engine == "torch" and self.policy.network == "mlp" and self.has_kernels
        return networks.network(
            self.policies[policy], "torch" if is_asked else "compiled", self.encoder
        )

    def players(self, engine: str) -> list[Player]:
        """One for each policy. Their weights are still to be filled in."""
        return [Player(spec, self.network(engine, k)) for k, spec in enumerate(self.policies)]

    def actor(self, engine: str, numbers: list[int], life: int = 0, first: Any = None) -> Worker:
        """An actor that replaces a dead one has a later `life`, and so plays other episodes.

        `first` is instance 0, if that is made already.
        """
        seed = self.settings.run.seed
        with ExitStack() as stack:  # closes them, unless an actor comes to own them
            actor = self.actor_on(self.instances(numbers, first, stack), engine)
            actor.reset(draw_seed(generator(seed, "lives", life)) if life else seed)
            actor.close = stack.pop_all().close
            return actor

    def instances(self, numbers: list[int], first: Any, stack: ExitStack) -> dict[int, Any]:
        return {
            n: first if first and not n else stack.enter_context(closing(self._make(n)))
            for n in (numbers[:1] if self.settings.is_batch else numbers)
        }

    def actor_on(self, envs: Mapping[int, Any], engine: str) -> Actor:
        """It is still to be reset."""
        agents, count = self.settings.agents, len(self.policies)
        if self.settings.is_compiled:
            env = self.task.compiled(envs[0], self.settings.run.num_envs)
        else:
            matchmaking = self.matchmaking(agents.pool_share, agents.random_share)
            env = self.task.vectorized(envs, matchmaking)
        selectors = [
            self._selector(engine, k % count, names, min(envs)) for k, names in enumerate(env.names)
        ]
        if self.settings.is_compiled and not self.settings.needs.learns_while_acting:
            asked, cores = self.settings.layout.threads, usable_cores()
            selectors[0].use_threads(cores if asked == "auto" else min(asked, cores))
        postprocesses = [self._postprocess(engine, each.width) for each in selectors[:count]]
        return Actor(Collector(env, selectors, count, self.settings.env), postprocesses)

    def matchmaking(self, earlier: float, random: float) -> Matchmaking | None:
        """For self-play, with those shares of its games against each kind of opponent."""
        if not (self.task.agent_map and self.settings.agents.self_play):
            return None
        policies = self.task.agent_map.policies
        opponents = [len(self.policies) + policy for policy in policies] if earlier else []
        return Matchmaking(policies, opponents, earlier, random)

    def _selector(
        self, engine: str, policy: int, names: Sequence[str], first: int
    ) -> ActionSelector:
        settings, spec = self._settings_of(policy), self.policies[policy]
        exploration, first = Exploration(), first * settings.slots
        if shared := settings.needs.exploration:
            exploration = shared._replace(powers=shared.powers[first : first + len(names)])
        network = self.network(engine, policy)
        return ActionSelector(
            spec,
            WideNetwork(network, spec.actors_record_values) if settings.is_batch else network,
            length=settings.run.rollout_length * self.rollouts_at_once,
            width=len(names),
            names=names,
            exploration=exploration._replace(longest_hold=settings.algorithm.longest_hold),
            hidden_rewards=UNREWARDED_SHARE,
        )

    def _postprocess(self, engine: str, width: int) -> ActorPostprocess | None:
        make = self.settings.definition.postprocess
        return make(self._setup(Layout(cores=1, engine=engine)), width) if make else None

    def _settings_of(self, policy: int) -> Settings:
        agent_map = self.task.agent_map
        return (
            replace(self.settings, slots=len(agent_map.agents_of(policy)))
            if agent_map
            else self.settings
        )

    def score_note(self) -> str | None:
        """How a score is made of several agents' returns."""
        if not self.task.agent_map:
            return None
        if self.settings.agents.self_play:
            return "the mean return of the policy's own side, against a random opponent"
        return "the mean of the agents' returns"

    def instance_seed(self, number: int) -> int:
        return draw_seed(generator(self.settings.run.seed, "instance", number))

    def _make(self, number: int) -> Any:
        task = self.listed[number % len(self.listed)] if self.listed else self.task
        try:
            return task.make_any(seed=self.instance_seed(number), is_quiet=False)
        except InputError as error:
            raise InputError(
                f"{error}. That was environment {number}, with others open. If only so many "
                "can be, lower num_envs. Evaluation takes one more, but for --set num_envs=1."
            ) from error

    def agent(self, layout: Layout, goals: Goals | None = None, policy: int = 0) -> Agent:
        return Agent(self.settings.definition, self._setup(layout, goals, policy))

    def why_unsendable(self) -> str | None:
        for what, parts in (
            ("environment", (self.task, self.listed, self.encoder)),
            ("algorithm", self.settings.definition),
        ):
            try:
                cloudpickle.dumps(parts)
            except Exception as error:  # pickling runs the user's code, which may raise anything
                return f"the {what} can't be sent to another process ({error})"
        return None

    def _setup(self, layout: Layout, goals: Goals | None = None, policy: int = 0) -> Setup:
        settings, spec = self._settings_of(policy), self.policies[policy]
        if policy:  # or agents with equal spaces would start alike
            seed = draw_seed(generator(settings.run.seed, "policy", policy))
            settings = replace(settings, run=msgspec.structs.replace(settings.run, seed=seed))
        return Setup(
            settings=settings.algorithm,
            objectives=settings.definition.objectives,
            spec=spec,
            shape=settings.shape,
            horizon=settings.run.horizon_at(steps=0, seconds=0),
            seed=settings.run.seed,
            goals=goals,
            is_pretrained=settings.run.is_pretrained,
            reward_scale=settings.env.reward_scale,
            cost_limits=settings.env.cost_limits or {},
            make_model=functools.partial(
                networks.model,
                settings,
                spec,
                encoder=self.encoder,
                engine=layout.engine,
                device=layout.device,
                threads=layout.threads,
            ),
        )
