"""A Gymnasium environment, as an actor drives it."""

import functools
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from briskrl.core.arrays import Arrays, Bools, State
from briskrl.core.errors import InputError, RunError, short_repr, unknown
from briskrl.core.protocols import Baseline, Call
from briskrl.core.rollout import Rollout
from briskrl.core.seeds import draw_seed
from briskrl.core.specs import COSTS, CRITIC_INPUTS
from briskrl.envs.isolation import Isolated
from briskrl.envs.results import (
    LARGEST_REWARD,
    NOTHING_SUMMED,
    Summed,
    info_numbers,
    is_flag,
    reward_of,
)
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.system.replay_budget import LONGEST_TRAIL, paced
from briskrl.system.watchdog import watched

_OLD_API = "It may follow the old Gym API: `briskrl check` lists what to fix."
_LONGEST_NAMED_VECTOR = 64
# A Box2D world remembers its earlier bodies, in the order that it solves contacts. So that an
# episode depends on its seed alone, these get a new one each time, as LunarLander gives itself.
_KEEP_THEIR_WORLDS = ("gymnasium.envs.box2d.bipedal_walker", "gymnasium.envs.box2d.car_racing")


def mask_finder(env: gymnasium.Env[Any, Any], codec: Codec) -> Callable[[Any, Any], Any]:
    """Returns a function from an observation and its info to the legal-action mask, or None."""
    if not codec.actions.choices:
        return lambda observation, info: None
    if codec.has_mask:
        return lambda observation, info: observation["action_mask"]
    if env.has_wrapper_attr("action_masks"):
        method = env.get_wrapper_attr("action_masks")
        return lambda observation, info: method()
    return lambda observation, info: info.get("action_mask") if info else None


class GymEnvironment:
    """Every episode has a seed of its own, so its seed and actions are enough to restore it."""

    def __init__(
        self, env: gymnasium.Env[Any, Any], interface: Interface, summed: Summed = NOTHING_SUMMED
    ) -> None:
        self.env, self._summed = env, summed
        self._codec = Codec(interface)
        self._write, self._decode = self._codec.write, self._codec.action
        self._seeds = np.random.default_rng(0)
        self._episode_seed = 0
        self._trail: list[float] = []
        self._observation: Any = None
        self._info: Any = {}
        self._seen: dict[Any, Any] = {}
        self._latest = self._sums = [0.0] * len(summed.keys)
        self._has_columns = bool(summed.costs or self._codec.critic)
        self._rule: Baseline | None = None
        self._is_over = self._is_terminal = False
        self._keeps_its_world = type(env.unwrapped).__module__ in _KEEP_THEIR_WORLDS
        self._has_choices = bool(self._codec.actions.choices)
        self._find_mask = mask_finder(env, self._codec)

    def seed(self, seed: int) -> None:
        self._seeds = np.random.default_rng(seed)

    @watched
    def reset(self) -> None:
        self._begin(draw_seed(self._seeds))

    @watched
    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        result = self.env.step(self._decode(action))
        try:
            self._observation, reward, terminated, truncated, self._info = result
            if self._info:
                self._seen |= self._info.items()
            goes_on = not (terminated or truncated)
        except (AttributeError, TypeError, ValueError):
            raise InputError(_what_is_wrong(result)) from None
        if self._sums:
            self._latest = self._summed.read(self._info)
            self._sums = [*map(operator.add, self._sums, self._latest)]
        if len(self._trail) < LONGEST_TRAIL:
            self._trail += action
        if not (type(reward) is float and abs(reward) < LARGEST_REWARD):
            reward = reward_of(reward)
        if goes_on:
            return reward, False, False
        if not (is_flag(terminated) and is_flag(truncated)):
            raise InputError(_what_is_wrong(result))
        self._is_over, self._is_terminal = True, bool(terminated)
        return reward, self._is_terminal, True

    @watched
    def show(self, rollout: Rollout, row: int, column: int) -> None:
        self._write(self._observation, rollout.observations, rollout.history + row, column)
        if self._has_columns:
            self._show_columns(rollout.columns, row, column)
        if not self._has_choices or self._is_terminal:
            return
        if self._is_over:
            self._show_final_mask(rollout.mask[row, column])
        elif (mask := self._find_mask(self._observation, self._info)) is not None:
            self._codec.masks.write(mask, rollout.mask[row, column])

    def _show_columns(self, columns: Arrays, row: int, column: int) -> None:
        if COSTS in columns:
            columns[COSTS][row, column] = self._latest[: self._summed.costs]
        if self._codec.critic and CRITIC_INPUTS in columns:
            self._codec.critic.write(self._observation, columns[CRITIC_INPUTS], row, column)

    def _show_final_mask(self, row: Bools) -> None:
        """A time limit is bootstrapped over the legal actions, if the environment still knows."""
        with suppress(Exception):
            if (mask := self._find_mask(self._observation, self._info)) is not None:
                self._codec.masks.write(mask, row)
        row |= not row.any()

    def numbers(self) -> dict[str, float]:
        named = self._observation if isinstance(self._observation, Mapping) else {}
        return dict(info_numbers({**self._seen, **named}, longest=_LONGEST_NAMED_VECTOR))

    def report(self) -> dict[str, float]:
        sums = self._summed.report(self._sums) if self._sums else {}
        return sums | dict(info_numbers(self._seen)) if self._seen else sums

    def follow(self, baseline: Baseline) -> None:
        """From now on it takes the baseline's actions, whichever it is given."""
        self._rule = baseline
        self._decode = lambda numbers: baseline.act(0, self._observation)

    @watched
    def call(self, call: Call) -> Any:
        """As in Gymnasium's vector environments, an attribute that is no method gives its value."""
        env, (name, args, kwargs) = self.env, call
        if not env.has_wrapper_attr(name):
            raise unknown("method", name, (key for key in dir(env.unwrapped) if key[0] != "_"))
        found = env.get_wrapper_attr(name)
        if not (callable(found) or args or kwargs):
            return found
        method = functools.partial(found, *args, **kwargs)
        return env.isolate(method) if isinstance(env, Isolated) else method()

    def close(self) -> None:
        self.env.close()

    def state(self) -> State:
        return {
            "seeds": self._seeds.bit_generator.state,
            "episode_seed": self._episode_seed,
            "actions": np.array(self._trail, np.float32),
            "checksum": self._codec.checksum(self._observation),
            "is_over": self._is_over,
        }

    def restore(self, state: State) -> None:
        self._seeds.bit_generator.state = state["seeds"]
        self._begin(state["episode_seed"])
        actions = state["actions"].reshape(-1, self._codec.actions.size).tolist()
        for action in paced(actions, state["actions"].size):
            if self._is_over:
                raise RunError("the episode ended sooner when it was played again.")
            self.step(action)
        is_same = self._codec.checksum(self._observation) == state["checksum"]
        if not is_same or self._is_over != state.get("is_over", self._is_over):
            raise RunError("the episode's seed and actions did not lead to the same observation.")

    def _begin(self, seed: int) -> None:
        if self._keeps_its_world:
            inner: Any = self.env.unwrapped
            inner._destroy()
            inner.world = type(inner.world)(gravity=inner.world.gravity)
        result = self.env.reset(seed=seed)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and (result[1] is None or isinstance(result[1], Mapping))):
            raise InputError(
                f"`reset` returned {short_repr(result)}, and not (observation, info). {_OLD_API}"
            )
        self._observation, self._info = result
        self._episode_seed, self._is_over, self._is_terminal = seed, False, False
        self._trail.clear()
        self._latest = self._sums = [0.0] * len(self._sums)
        if self._rule:
            self._rule.reset(0)
        self._seen = dict(self._info or {})


def _what_is_wrong(result: Any) -> str:
    """With a step's result that could not be read."""
    if not (isinstance(result, tuple | list) and len(result) == 5):
        what = f"{len(result)} values" if isinstance(result, tuple | list) else short_repr(result)
        expected = "(observation, reward, terminated, truncated, info)"
        return f"`step` returned {what}, and not {expected}. {_OLD_API}"
    for name, flag in zip(("terminated", "truncated"), result[2:], strict=False):
        if not is_flag(flag):
            return f"`{name}` is {short_repr(flag)}, but should be True or False."
    return f"the info is a {type(result[4]).__name__}, but should be a dict."
