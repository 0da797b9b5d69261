"""The recipe for making an environment, with what the trainer adds to it."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from briskrl.core.protocols import Environment, EnvWrapper
from briskrl.core.ranges import Count, Positive
from briskrl.envs import sources
from briskrl.envs.atari.ids import AtariSettings, Game
from briskrl.envs.blanking import Blanking
from briskrl.envs.doom.scenarios import Scenario
from briskrl.envs.gym import GymEnvironment
from briskrl.envs.spaces import actions, observations
from briskrl.envs.spaces.codecs import Interface


class EnvSettings(Struct, frozen=True, kw_only=True):
    max_episode_steps: Count | None = None
    reward_scale: Positive = 1.0
    reward_clip: Positive | None = None
    reward_squash: Literal["soft_asymmetric"] | None = None
    channels: observations.Channels | None = None
    blank_frames: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    action_outputs: Annotated[int, Meta(ge=1, le=actions.MOST_OUTPUTS)] | None = None
    scale_actions: bool = True

    @property
    def is_shaping(self) -> bool:
        return bool(self.reward_clip or self.reward_squash) or self.reward_scale != 1

    def shape(self, reward: float) -> float:
        reward *= self.reward_scale
        if self.reward_squash:  # as in IMPALA's DeepMind Lab runs
            reward = 5 * math.tanh(reward / 5) * (0.3 if reward < 0 else 1.0)
        return max(-self.reward_clip, min(reward, self.reward_clip)) if self.reward_clip else reward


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

    @property
    def is_game(self) -> bool:
        return isinstance(self.source, Game | Scenario)

    @property
    def is_doom(self) -> bool:
        return isinstance(self.source, Scenario)

    def make(self, instance: Any = None, seed: int = 0) -> Environment:
        """`instance` is a game or an environment that was already made, to be put to use.

        `seed` is for a constructor that draws from the global generators.
        """
        env = self._make(instance, seed)
        if self.wrapper:
            env = self.wrapper(env)
        return Blanking(env, self.rules.blank_frames) if self.rules.blank_frames else env

    def _make(self, instance: Any, seed: int) -> Environment:
        if isinstance(self.source, Scenario):
            from briskrl.envs.doom.engine import Engine
            from briskrl.envs.doom.environment import DoomEnvironment

            return DoomEnvironment(instance or Engine(self.source), self.source, self.interface)
        if not isinstance(self.source, Game):
            return GymEnvironment(
                instance
                if instance is not None
                else sources.make(self.source, self.name, seed, self.process_parts),
                self.interface,
            )
        from briskrl.envs.atari import environment as atari

        ale = instance or atari.load(self.source)
        return atari.AtariEnvironment(ale, self.source, self.atari, self.interface.screen)

    @property
    def is_deterministic(self) -> bool:
        """Whether a greedy policy is known to play the same episode every time."""
        game = self.source
        if not isinstance(game, Game) or isinstance(game.frameskip, tuple):
            return False
        chances = (game.repeat_action_probability, self.atari.noop_max, self.rules.blank_frames)
        return not any(chances)

    def protocol(self) -> dict[str, Any] | None:
        """How an Atari game is played."""
        if not isinstance(self.source, Game):
            return None
        played = msgspec.structs.asdict(self.source) | msgspec.structs.asdict(self.atari)
        if self.interface.screen is None:
            del played["screen"], played["max_pool"]
        return played | {"actions": self.interface.actions.own_count, "scores": "raw, whole game"}
