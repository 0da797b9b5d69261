"""An environment that has been found and looked at, and the recipe for making more of it."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from gymnasium import spaces
from msgspec import Meta, Struct

from briskrl.core.protocols import Environment
from briskrl.core.ranges import Count, Natural, Positive
from briskrl.envs import actions, observations, sources
from briskrl.envs.atari_ids import Game
from briskrl.envs.blanking import Blanking
from briskrl.envs.codecs import Interface, Screen
from briskrl.envs.gym import GymEnvironment

Side = Annotated[int, Meta(ge=8, le=256)]


class EnvSettings(Struct, frozen=True, kw_only=True):
    max_episode_steps: Count | None = None
    reward_scale: Positive = 1.0
    reward_clip: Positive | None = None
    reward_squash: Literal["soft_asymmetric"] | None = None
    channels: observations.Channels | None = None
    blank_frames: Annotated[float, Meta(ge=0, lt=1)] = 0.0
    action_outputs: Annotated[int, Meta(ge=1, le=actions.MOST_OUTPUTS)] | None = None

    @property
    def is_shaping(self) -> bool:
        return bool(self.reward_clip or self.reward_squash) or self.reward_scale != 1

    def shape(self, reward: float) -> float:
        reward *= self.reward_scale
        if self.reward_squash:  # as in IMPALA's DeepMind Lab runs
            reward = 5 * math.tanh(reward / 5) * (0.3 if reward < 0 else 1.0)
        return max(-self.reward_clip, min(reward, self.reward_clip)) if self.reward_clip else reward


class AtariSettings(Struct, frozen=True, kw_only=True):
    screen: tuple[Side, Side] = (84, 84)
    max_pool: bool = False
    noop_max: Natural = 0
    life_loss_terminal: bool = True


@dataclass(frozen=True)
class Task:
    """Can be sent to a worker."""

    name: str
    source: sources.Factory | Game
    interface: Interface
    atari: AtariSettings
    reward_threshold: float | None = None
    blank_frames: float = 0.0

    def make(self, sample: Any = None) -> Environment:
        """`sample` is an emulator or environment that was already made, to be put to use."""
        env = self._make(sample)
        return Blanking(env, self.blank_frames) if self.blank_frames else env

    def _make(self, sample: Any) -> Environment:
        if not isinstance(self.source, Game):
            return GymEnvironment(sample or sources.make(self.source, self.name), self.interface)
        from briskrl.envs import atari

        rules = atari.Rules(self.atari.max_pool, self.atari.noop_max, self.atari.life_loss_terminal)
        ale = sample or atari.load(self.source)
        return atari.AtariEnvironment(ale, self.source, rules, self.interface.screen)

    @property
    def is_deterministic(self) -> bool:
        """Whether a greedy policy is known to play the same episode every time."""
        game = self.source
        if not isinstance(game, Game) or isinstance(game.frameskip, tuple):
            return False
        return not game.repeat_action_probability and not (self.atari.noop_max or self.blank_frames)

    def protocol(self) -> dict[str, Any] | None:
        """How an Atari game is played."""
        if not isinstance(self.source, Game):
            return None
        played = msgspec.structs.asdict(self.source) | msgspec.structs.asdict(self.atari)
        if self.interface.screen is None:
            del played["screen"], played["max_pool"]
        return played | {"actions": self.interface.actions.own_count, "scores": "raw, whole game"}


class Sample:
    """The first instance of an environment. Its spaces decide which presets apply."""

    def __init__(self, env: sources.EnvLike, arguments: dict[str, Any]) -> None:
        self.name = sources.name_of(env)
        self.source = sources.resolve(env, arguments)
        self.is_atari = isinstance(self.source, Game)
        self.env: Any
        self._screen = self._threshold = None
        if isinstance(self.source, Game):
            from briskrl.envs import atari

            self.env = atari.load(self.source)
            shape: tuple[int, ...] = (128,)
            if self.source.obs_type != "ram":
                self._screen = self.env.getScreenDims()
                shape = (*self._screen, 3)
            self.observation_space: spaces.Space[Any] = spaces.Box(0, 255, shape, dtype=np.uint8)
            count = len(atari.action_set(self.env, self.source))
            self.action_space: spaces.Space[Any] = spaces.Discrete(count)
        else:
            self.env = sources.make(self.source, self.name)
            self.observation_space = self.env.observation_space
            self.action_space = self.env.action_space
            holders = (self.env.spec, self.env.unwrapped)
            thresholds = (getattr(holder, "reward_threshold", None) for holder in holders)
            self._threshold = next((value for value in thresholds if value is not None), None)
        self._actions = actions.describe(self.action_space)

    @property
    def traits(self) -> list[str]:
        """The preset tables that apply, from the general to the particular."""
        leaves = observations.describe(self.observation_space)
        holds = {
            "continuous": not self._actions.counts,
            "image": any(leaf.is_picture for leaf in leaves),
            "atari": self.is_atari,
            "atari_screen": bool(self._screen),
            "no_frameskip": self.is_atari and "NoFrameskip" in self.name,
        }
        return [trait for trait, does in holds.items() if does] + [self.name]

    def task(self, settings: EnvSettings, atari: AtariSettings) -> Task:
        moves = self._actions
        if settings.action_outputs:
            moves = actions.widen(moves, settings.action_outputs, self.name)
        if self._screen:
            interface = Interface(moves, screen=Screen(self._screen, atari.screen))
        else:
            leaves = observations.describe(self.observation_space, settings.channels)
            interface = Interface(moves, leaves)
        return Task(
            self.name, self.source, interface, atari, self._threshold, settings.blank_frames
        )

    def close(self) -> None:
        if not self.is_atari:
            self.env.close()
