"""Finds a batch's raw rewards and lost lives, beneath whatever alters them for learning."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from briskrl.core.arrays import Bools, Doubles
from briskrl.envs.adapters.batched import infos
from briskrl.envs.adapters.batched.envpool import pool_of
from briskrl.envs.adapters.batched.libraries import to_numpy
from briskrl.envs.adapters.single.raw_rewards import (
    LIFE_LOST,
    RAW_REWARD,
    RESCALES_REWARDS,
    rescales_rewards,
    source_of_scores,
    with_raw_rewards,
)
from briskrl.envs.families import is_a, layers

_READER, _CONSTRUCTED = "_briskrl_raw_rewards", "_briskrl_constructed"
_MAY_ALTER = re.compile("norm|clip|rew|return|scal|life|atari", re.IGNORECASE)

Reader = Callable[[Doubles, Mapping[str, Any]], tuple[Doubles, Bools]]
"""From a step's rewards and info: the raw rewards, and the copies that lost a life and play on."""


def reader_of(env: Any) -> Reader | None:
    """None if its rewards are raw as they come."""
    *_, inner = layers(env)
    reader: Reader | None = vars(pool_of(env) or inner).get(_READER)
    return reader


def attach(env: Any, make_again: Callable[[], Any]) -> Any:
    """Returns `env` with a reader where it needs one, or a batch that was made in its place."""
    *_, inner = layers(env)
    if _needs_other_arguments(inner):
        env = _made_again(env, make_again)
    *wrappers, inner = layers(env)
    holder = pool_of(env) or inner
    if _READER not in vars(holder):
        vars(holder)[_READER] = _new_reader(holder, wrappers)
    return env


def altered_scores(env: Any) -> str | None:
    """What its scores are, if `attach` could not get at the raw ones."""
    *_, inner = layers(env)
    if _CONSTRUCTED in vars(inner):
        return None
    if _is_ale(inner):
        return "perhaps clipped, or of one life"
    names = _remote_layers(inner)
    is_altered = RESCALES_REWARDS.search(names) or "EpisodicLife" in names
    if not _has_local_copies(inner) and isinstance(copies := getattr(inner, "envs", None), list):
        sources = (source_of_scores(c) for c in copies if isinstance(c, gymnasium.Wrapper))
        is_altered = any(source is not None for source in sources)
    return "as the copies' wrappers give them" if is_altered else None


def _new_reader(inner: Any, wrappers: list[Any]) -> Reader | None:
    if pool_of(inner) and "episodic_life" in inner.config:
        return _from_atari_pool(inner)
    if _has_local_copies(inner):
        inner.envs[:] = map(with_raw_rewards, inner.envs)
    if _copies_report(inner):
        return _from_copies
    altering = [wrapper for wrapper in wrappers if rescales_rewards(wrapper)]
    if not altering:
        return None
    _, source, *_ = layers(altering[-1])
    return _from_layer(source)


def _after_step(layer: Any, look: Callable[[Any], None]) -> None:
    name = "step_wait" if is_a(layer, "stable_baselines3", "VecEnv") else "step"
    step = getattr(layer, name)

    def looked_at(*arguments: Any, **keywords: Any) -> Any:
        look(result := step(*arguments, **keywords))
        return result

    setattr(layer, name, looked_at)


def _from_layer(layer: Any) -> Reader:
    raw, lost = np.zeros(layer.num_envs), np.zeros(layer.num_envs, bool)
    _after_step(layer, lambda result: np.copyto(raw, np.ravel(to_numpy(result[1]))))
    return lambda rewards, info: (raw.copy(), lost)


def _from_atari_pool(pool: Any) -> Reader:
    raw, lost = np.zeros(pool.num_envs), np.zeros(pool.num_envs, bool)

    def look(result: Any) -> None:
        _, _, terminated, _, info = result
        raw[:], lost[:] = info["reward"], terminated & (info["terminated"] == 0)

    _after_step(pool, look)
    return lambda rewards, info: (raw.copy(), lost)


def _from_copies(rewards: Doubles, info: Mapping[str, Any]) -> tuple[Doubles, Bools]:
    raw, lost = rewards.copy(), np.zeros(len(rewards), bool)
    for holder in (info, info.get("final_info")):
        for key, array in ((RAW_REWARD, raw), (LIFE_LOST, lost)):
            values, is_there = infos.column(holder, key)
            if values is not None:
                chosen = slice(None) if is_there is None else is_there
                array[chosen] = np.asarray(to_numpy(values))[chosen]
    return raw, lost


class _FromALE:
    """The batch is made to play whole games for raw rewards. This does what the user asked for."""

    def __init__(self, env: Any, clips: bool, ends_at_each_life: bool) -> None:
        self._clips, self._ends_at_each_life = clips, ends_at_each_life
        self._raw, self._lives = np.zeros((2, env.num_envs))
        self._lost = np.zeros(env.num_envs, bool)
        self._step, env.step = env.step, self.step
        self._reset, env.reset = env.reset, self.reset

    def reset(self, **options: Any) -> Any:
        self._lives[:] = 0
        return self._reset(**options)

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = self._step(actions)
        goes_on = ~(terminated | truncated)
        self._lost = (info["lives"] < self._lives) & goes_on & self._ends_at_each_life
        self._raw, self._lives = rewards.astype(np.float64), info["lives"] * goes_on
        rewards = rewards.clip(-1, 1) if self._clips else rewards
        return observations, rewards, terminated, truncated, info

    def __call__(self, rewards: Doubles, info: Mapping[str, Any]) -> tuple[Doubles, Bools]:
        return self._raw, self._lost


def _is_ale(inner: Any) -> bool:
    return is_a(inner, "ale_py", "AtariVectorEnv")


def _has_local_copies(inner: Any) -> bool:
    return isinstance(inner, SyncVectorEnv) or is_a(inner, "stable_baselines3", "DummyVecEnv")


def _has_remote_copies(inner: Any) -> bool:
    return isinstance(inner, AsyncVectorEnv) or is_a(inner, "stable_baselines3", "SubprocVecEnv")


def _ask_copies(inner: Any, name: str, *arguments: Any) -> Any:
    ask = inner.env_method if is_a(inner, "stable_baselines3", "VecEnv") else inner.call
    return ask(name, *arguments)


def _copies_report(inner: Any) -> bool:
    has_copies = _has_local_copies(inner) or _has_remote_copies(inner)
    return has_copies and any(_ask_copies(inner, "has_wrapper_attr", "reports_raw_rewards"))


def _remote_layers(inner: Any) -> str:
    """The names of the copies' wrappers, as in "<ClipReward<TimeLimit<..."."""
    return " ".join(_ask_copies(inner, "__str__")) if _has_remote_copies(inner) else ""


def _needs_other_arguments(inner: Any) -> bool:
    """ALE's emulators, and copies in other processes, can be reached only as they are made."""
    if _CONSTRUCTED in vars(inner):
        return False
    return _is_ale(inner) or bool(_MAY_ALTER.search(_remote_layers(inner)))


def _made_again(env: Any, make: Callable[[], Any]) -> Any:
    """The first stays, if the factory can't make a second."""
    *_, inner = layers(env)
    names = ("AtariVectorEnv", "AsyncVectorEnv", "SubprocVecEnv")
    kind = next(each for each in reversed(type(inner).__mro__) if each.__name__ in names)
    try:
        with _constructor(kind, _construct_ale if _is_ale(inner) else _construct_remote):
            second = make()
    except Exception:  # the user's code may raise anything
        return env
    if list(layers(second))[-1] is not inner:
        env.close()
    return second


@contextmanager
def _constructor(kind: Any, construct: Callable[..., None]) -> Iterator[None]:
    """The user's factory calls the constructor, so its arguments can be changed only here."""
    original = kind.__init__

    def replacement(self: Any, *arguments: Any, **keywords: Any) -> None:
        construct(self, functools.partial(original, self), *arguments, **keywords)
        vars(self)[_CONSTRUCTED] = True

    kind.__init__ = functools.wraps(original)(replacement)
    try:
        yield
    finally:
        kind.__init__ = original


def _construct_ale(
    env: Any,
    construct: Callable[..., None],
    *arguments: Any,
    reward_clipping: bool = True,
    episodic_life: bool = False,
    life_loss_info: bool = False,
    **keywords: Any,
) -> None:
    construct(*arguments, reward_clipping=False, **keywords)
    vars(env)[_READER] = _FromALE(env, reward_clipping, bool(episodic_life or life_loss_info))


def _construct_remote(
    env: Any, construct: Callable[..., None], env_fns: Any, *arguments: Any, **keywords: Any
) -> None:
    construct([functools.partial(_make_copy, make) for make in env_fns], *arguments, **keywords)


def _make_copy(make: Callable[[], Any]) -> Any:
    return with_raw_rewards(make())
