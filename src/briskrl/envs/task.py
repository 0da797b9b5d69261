"""How to make an environment, with what the trainer adds to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from gymnasium.vector import AutoresetMode
from msgspec import Meta, Struct

from briskrl.core.arrays import Doubles
from briskrl.core.errors import InputError
from briskrl.core.protocols import Environment, EnvWrapper
from briskrl.core.ranges import Count, Positive, Weight
from briskrl.core.specs import MOST_ROWS, MOST_SETS
from briskrl.envs import sources
from briskrl.envs.adapters.agents.agent_map import AgentMap
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.adapters.agents.vector import TeamEnvs
from briskrl.envs.adapters.atari.ids import AtariSettings, Game
from briskrl.envs.adapters.batched.environment import BatchedEnv
from briskrl.envs.adapters.batched.vector import BatchEnvs, FirstCopy
from briskrl.envs.adapters.doom.scenarios import Scenario
from briskrl.envs.adapters.single.environment import GymEnvironment
from briskrl.envs.adapters.single.raw_rewards import RawRewards, RawScoreEnvironment
from briskrl.envs.adapters.single.vector import SeparateEnvs
from briskrl.envs.families import layers
from briskrl.envs.results import Summed
from briskrl.envs.spaces import actions, observations
from briskrl.envs.spaces.codecs import Interface
from briskrl.envs.spaces.sets import MOST_EXTRA_CHOICES
from briskrl.envs.vector import Matchmaking, VectorEnv

_IDLE_FRAMES = 30  # at most, before a game starts (Mnih et al. 2015)

AnyEnv = Environment | MultiAgentEnv
"""A batch passes for one environment, by its `FirstCopy`."""


class EnvSettings(Struct, frozen=True, kw_only=True):
    max_episode_steps: Count | None = None
    reward_scale: Positive = 1.0
    reward_clip: Positive | None = None
    reward_squash: Literal["soft_asymmetric"] | None = None
    idle_penalty: Weight = 0.0
    channels: observations.Channels | None = None
    blank_frames: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    action_outputs: Annotated[int, Meta(ge=1, le=actions.MOST_OUTPUTS)] | None = None
    scale_actions: bool = True
    cost_limits: Annotated[dict[str, float], Meta(max_length=8)] | None = None
    info_sums: Annotated[tuple[str, ...], Meta(max_length=32)] | None = None
    critic_inputs: Annotated[tuple[str, ...], Meta(max_length=64)] | None = None
    entities: Annotated[tuple[str, ...], Meta(max_length=MOST_SETS)] | None = None
    pointer: bool | None = None
    extra_choices: Annotated[int, Meta(ge=0, le=MOST_EXTRA_CHOICES)] | None = None
    max_rows: Annotated[int, Meta(ge=1, le=MOST_ROWS)] | None = None

    def __post_init__(self) -> None:
        for key, limit in (self.cost_limits or {}).items():
            if not math.isfinite(limit):
                raise InputError(f"the limit on {key} must be a number, but is {limit}.")

    @property
    def summed(self) -> Summed:
        limits = self.cost_limits or {}
        return Summed(tuple(limits | dict.fromkeys(self.info_sums or ())), costs=len(limits))

    @property
    def is_shaping(self) -> bool:
        return bool(self.reward_clip or self.reward_squash) or self.reward_scale != 1

    def shape(self, reward: float) -> float:
        reward *= self.reward_scale
        if self.reward_squash:  # as in IMPALA's DeepMind Lab runs
            reward = 5 * math.tanh(reward / 5) * (0.3 if reward < 0 else 1.0)
        return max(-self.reward_clip, min(reward, self.reward_clip)) if self.reward_clip else reward

    def shape_all(self, rewards: Doubles) -> Doubles:
        """As `shape`, which is several times quicker on one number."""
        rewards = rewards * self.reward_scale
        if self.reward_squash:
            rewards = 5 * np.tanh(rewards / 5) * np.where(rewards < 0, 0.3, 1.0)
        return rewards.clip(-self.reward_clip, self.reward_clip) if self.reward_clip else rewards


@dataclass(frozen=True)
class Task:
    """Can be sent to a worker."""

    name: str
    source: sources.Factory | Game | Scenario
    interface: Interface
    atari: AtariSettings
    rules: EnvSettings
    reward_threshold: float | None = None
    kind: str = ""  # the id or class of what a factory makes
    wrapper: EnvWrapper | None = None  # the algorithm's
    process_parts: tuple[str, ...] | None = None  # that it uses, once that is known; see Isolated
    batch_size: int | None = None  # if its source makes a batch
    reset_mode: AutoresetMode | None = None  # the batch's, if it says or a trial has shown it
    agent_map: AgentMap | None = None  # of several agents; `interface` is then the first policy's
    # If its raw scores can't be had, what they are instead, as in "clipped, and of one life".
    altered_scores: str | None = None

    @property
    def interfaces(self) -> tuple[Interface, ...]:
        """One for each policy."""
        return self.agent_map.interfaces if self.agent_map else (self.interface,)

    @property
    def agent_policies(self) -> dict[str, int]:
        """The policy of each agent, by its name. It is empty where agents have no names."""
        agent_map = self.agent_map
        return dict(zip(agent_map.names, agent_map.policies, strict=True)) if agent_map else {}

    @property
    def why_unsavable(self) -> str | None:
        return "a batch can't be saved. They start afresh" if self.batch_size else None

    @property
    def is_single(self) -> bool:
        return not (self.batch_size or self.agent_map)

    @property
    def is_game(self) -> bool:
        return isinstance(self.source, Game | Scenario)

    @property
    def is_doom(self) -> bool:
        return isinstance(self.source, Scenario)

    def make(self, instance: Any = None, seed: int = 0, is_quiet: bool = True) -> Environment:
        """`instance` is a game or an environment that was already made, to be put to use.

        `seed` is for a constructor that draws from the global generators.
        """
        env = self._make(instance, seed, is_quiet)
        return self.wrapper(env) if self.wrapper else env

    def make_any(self, instance: Any = None, seed: int = 0, is_quiet: bool = True) -> AnyEnv:
        return (
            self.make_agents(instance, seed)
            if self.agent_map
            else self.make(instance, seed, is_quiet)
        )

    def vectorized(
        self, envs: Mapping[int, Any], matchmaking: Matchmaking | None = None
    ) -> VectorEnv:
        """`envs` come from `make_any`, and are keyed by their consecutive numbers in the run."""
        if self.agent_map:
            return TeamEnvs(envs, matchmaking or Matchmaking(self.agent_map.policies))
        return BatchEnvs(envs[0].batch) if self.batch_size else SeparateEnvs(envs)

    def compiled(self, env: Any, width: int) -> VectorEnv:
        """That many copies of what `make` gave, for a probe that `is_compiled`."""
        from briskrl.envs.adapters.compiled.vector import CompiledEnvs

        return CompiledEnvs(env, width, self.interface, self.rules.summed)

    def make_batch(self, instance: Any = None, seed: int = 0, is_quiet: bool = True) -> BatchedEnv:
        env = self._instance(instance, seed)
        return BatchedEnv(
            env, self.name, self.interface, self.reset_mode, is_quiet, self.rules.summed
        )

    def make_agents(self, instance: Any = None, seed: int = 0) -> MultiAgentEnv:
        assert self.agent_map
        env = self._instance(instance, seed)
        return MultiAgentEnv(env, self.agent_map, self.rules.summed)

    def _instance(self, instance: Any, seed: int) -> Any:
        assert not isinstance(self.source, Game | Scenario)
        if instance is not None:
            return instance
        return sources.make(self.source, self.name, seed, self.process_parts)

    def _make(self, instance: Any, seed: int, is_quiet: bool) -> Environment:
        if self.batch_size:
            return FirstCopy(self.make_batch(instance, seed, is_quiet))
        if isinstance(self.source, Scenario):
            from briskrl.envs.adapters.doom.engine import Engine
            from briskrl.envs.adapters.doom.environment import DoomEnvironment

            return DoomEnvironment(instance or Engine(self.source), self.source, self.interface)
        if not isinstance(self.source, Game):
            env = self._instance(instance, seed)
            is_altered = any(isinstance(layer, RawRewards) for layer in layers(env))
            adapter = RawScoreEnvironment if is_altered else GymEnvironment
            return adapter(env, self.interface, self.rules.summed)
        from briskrl.envs.adapters.atari import environment as atari

        ale = instance or atari.load(self.source)
        return atari.AtariEnvironment(ale, self.source, self.atari, self.interface.screen)

    @property
    def starts(self) -> int:
        """How many an evaluation goes through, in a game with no chance in it. Otherwise 0.

        They differ in their idle frames. From one start, a memorised game would be its score.
        """
        is_deterministic = isinstance(self.source, Game) and self.source.is_deterministic
        return max(self.atari.noop_max, _IDLE_FRAMES) if is_deterministic else 0

    def protocol(self) -> dict[str, Any] | None:
        """How an Atari game is played."""
        if not isinstance(self.source, Game):
            return None
        played = msgspec.structs.asdict(self.source) | msgspec.structs.asdict(self.atari)
        if self.interface.screen is None:
            del played["screen"], played["max_pool"]
        return played | {"actions": self.interface.actions.own_count, "scores": "raw, whole game"}
