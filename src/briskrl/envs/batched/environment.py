"""A batch of environments, as an actor drives it: in whole arrays, whatever its reset mode."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from briskrl.core.arrays import Array, Bools, Doubles, Floats, Ints
from briskrl.core.errors import InputError, short_repr, unknown, warn
from briskrl.core.protocols import Call
from briskrl.core.watched import watched
from briskrl.envs.batched import libraries
from briskrl.envs.batched.tensors import device_of, to_device, to_numpy
from briskrl.envs.families import layers
from briskrl.envs.results import LARGEST_REWARD, MOST_INFO_NESTING
from briskrl.envs.spaces import batches
from briskrl.envs.spaces.codecs import Codec, Interface

_FINAL_KEYS = ("final_obs", "final_observation")
_NOT_LOGGED = {*_FINAL_KEYS, "final_info", "env_id", "players", "elapsed_step", "action_mask"}
_LOST_FINAL = (
    "this batch resets at once, and has no final observation in its info (final_obs). So a time "
    "limit bootstraps from the observation before it, which makes values a little wrong."
)


class Outcome(NamedTuple):
    rewards: Doubles
    terminal: Bools
    last: Bools


class BatchedEnv:
    """`shown` holds each part of the observations, and then the masks, with a row for each copy.

    After `step`, a copy that ended shows its final observation. Call `restart` before the next.
    """

    def __init__(self, env: Any, interface: Interface, is_quiet: bool = True) -> None:
        """`env` comes from `as_vector_env`."""
        self.width = int(libraries.attribute(env, "num_envs"))
        self.resets = 0  # by which an actor sees that evaluation has borrowed it
        self._env = env
        self._codec = Codec(interface)
        self.shown, self._firsts = self._buffers(self.width), self._buffers(self.width)
        self._mode = libraries.reset_mode(env)
        self._ask_masks = _mask_method(env) if self._codec.actions.choices else None
        self._ended: Ints = np.zeros(0, np.int64)
        self._info: Mapping[str, Any] = {}
        self._device: Any = None
        self._has_warned = is_quiet

    @watched
    def reset(self, seed: int) -> None:
        # EnvPool is seeded when it is made, and warns of a seed.
        result = self._env.reset(**{} if libraries.is_envpool(self._env) else {"seed": seed})
        self._show(*_checked_reset(result), self.shown)
        self._device, self._ended = device_of(result[0]), self._ended[:0]
        self.resets += 1

    @watched
    def step(self, actions: Floats) -> Outcome:
        result = self._env.step(to_device(self._codec.decoder.decode_all(actions), self._device))
        observations, rewards, terminal, truncated, info = _checked_step(result, self.width)
        last, resetting = terminal | truncated, self._ended
        if len(resetting):  # in next-step mode, this step only resets those that had ended
            if last[resetting].any():
                raise InputError(
                    f"environment {resetting[last[resetting].argmax()]} ended on the step that "
                    'should only reset it. If it resets at once, set metadata["autoreset_mode"] '
                    "to AutoresetMode.SAME_STEP."
                )
            rewards[resetting] = 0
        self._ended = ended = np.flatnonzero(last)
        finals = next((info[key] for key in _FINAL_KEYS if key in info), None)
        if finals is not None and self._mode is AutoresetMode.NEXT_STEP:
            self._mode = AutoresetMode.SAME_STEP  # older batches don't say so
        self._info = info
        if len(ended) and self._mode is AutoresetMode.SAME_STEP:
            self._info = info.get("final_info", info)
            self._show(observations, info, self._firsts)
            self._take(self._firsts, ~last)
            self._show_finals(finals, is_needed=bool((truncated & ~terminal).any()))
        else:
            self._show(observations, info, self.shown)
        if len(ended) and (mask := self.shown[-1]).size:
            mask[ended] |= ~mask[ended].any(1, keepdims=True)
        return Outcome(rewards, terminal, last)

    def step_some(self, actions: Floats) -> Outcome:
        """Takes actions for the first copies only. The rest take their first legal one."""
        every, start = np.zeros((self.width, actions.shape[1]), np.float32), 0
        for part, count in enumerate(self._codec.actions.choices):
            if not (mask := self.shown[-1][:, start : (start := start + count)]).all():
                every[:, part] = mask.argmax(1)
        every[: len(actions)] = actions
        return self.step(every)

    @watched
    def restart(self) -> Ints:
        """Returns the copies that now show a first observation. In next-step mode, none does."""
        ended = self._ended
        if self._mode is AutoresetMode.NEXT_STEP or not len(ended):
            return ended[:0]
        if self._mode is AutoresetMode.DISABLED:
            flags = np.zeros(self.width, bool)
            flags[ended] = True
            result = self._env.reset(options={"reset_mask": to_device(flags, self._device)})
            self._show(*_checked_reset(result), self._firsts)
        self._take(self._firsts, ended)
        self._ended = ended[:0]
        return ended

    def reports(self, copies: Ints) -> list[dict[str, float]]:
        """The numbers in the final `info` of each copy that has just ended."""
        reports: list[dict[str, float]] = [{} for _ in range(len(copies))]
        for key, values, is_there in _info_columns(self._info, self.width):
            for place in np.flatnonzero(is_there[copies]).tolist():
                reports[place][key] = float(values[copies[place]])
        return reports

    @watched
    def call(self, call: Call) -> list[Any]:
        """The batch's own method or attribute or, failing that, each copy's."""
        name, args, kwargs = call
        if (found := libraries.attribute(self._env, name)) is not None:
            return [found(*args, **kwargs) if callable(found) else found]
        if each := libraries.attribute(self._env, "call"):
            return list(each(name, *args, **kwargs))
        raise unknown("method", name, (key for key in dir(self._env) if key[0] != "_"))

    def close(self) -> None:
        self._env.close()

    def _buffers(self, rows: int) -> list[Array]:
        parts = [np.zeros((rows, part.size), part.dtype) for part in self._codec.parts]
        return [*parts, np.ones((rows, sum(self._codec.actions.choices)), bool)]

    def _take(self, others: list[Array], copies: Ints | Bools) -> None:
        for mine, theirs in zip(self.shown, others, strict=True):
            mine[copies] = theirs[copies]

    def _show(
        self, observations: Any, info: Mapping[str, Any], into: list[Array], may_ask: bool = True
    ) -> None:
        *parts, mask = into
        codec, batch = self._codec, _as_batch(observations)
        if len(batch) != len(mask):
            raise InputError(f"it gave {len(batch)} observations for {len(mask)} environments.")
        codec.write_all(batch, parts)
        if not mask.size:
            return
        is_there = None
        if codec.has_mask:
            masks = batches.under(batch, "action_mask")
        elif self._ask_masks and may_ask:
            masks = self._ask_masks()
        else:
            masks, is_there = info.get("action_mask"), info.get("_action_mask")
        if masks is None:
            mask[:] = True
            return
        codec.masks.write_all(to_numpy(masks), mask)
        if is_there is not None:
            mask[~to_numpy(is_there)] = True

    def _show_finals(self, finals: Any, is_needed: bool) -> None:
        """Without them, the copies that ended go on showing what they showed before."""
        if finals is None:
            if is_needed and not self._has_warned:
                self._has_warned = True
                warn(_LOST_FINAL)
            return
        ended, info = self._ended, self._info
        keys = ("action_mask", "_action_mask") if isinstance(info, Mapping) else ()
        own = {key: _rows(info[key], ended) for key in keys if key in info}
        buffers = self._buffers(len(ended))
        self._show(_rows(finals, ended), own, buffers, may_ask=False)
        for mine, theirs in zip(self.shown, buffers, strict=True):
            mine[ended] = theirs


def _mask_method(env: Any) -> Callable[[], Any] | None:
    if method := libraries.attribute(env, "action_masks"):
        return method  # type: ignore[no-any-return]
    *_, inner = layers(env)
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", "action_masks")
    ):
        return lambda: list(inner.call("action_masks"))
    return None


def _as_batch(observations: Any) -> Any:
    observations = to_numpy(observations)
    return batches.Tree(observations) if type(observations) is tuple else batches.of(observations)


def _rows(values: Any, copies: Ints) -> Any:
    """Of a list with an entry for each copy, or of a tree of arrays."""
    if isinstance(values, list) or getattr(values, "dtype", None) == np.dtype(object):
        return [to_numpy(values[copy]) for copy in copies.tolist()]
    return _as_batch(values)[copies]


def _checked_reset(result: Any) -> tuple[Any, Mapping[str, Any]]:
    if not (
        isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | list)
    ):
        raise InputError(f"`reset` returned {short_repr(result)}, and not (observations, info).")
    return result[0], result[1] if isinstance(result[1], Mapping) else {}


def _checked_step(result: Any, width: int) -> tuple[Any, Doubles, Bools, Bools, Mapping[str, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 5):
        what = f"{len(result)} values" if isinstance(result, tuple | list) else short_repr(result)
        raise InputError(
            f"`step` returned {what}, and not (observations, rewards, terminated, truncated, info)."
        )
    observations, *given, info = result
    arrays = [np.asarray(to_numpy(each)) for each in given]
    for name, array in zip(("rewards", "terminated", "truncated"), arrays, strict=True):
        if array.shape not in ((width,), (width, 1)) or array.dtype.kind not in "biuf":
            raise InputError(
                f"`{name}` is {array.dtype} of shape {array.shape}, but should have one number "
                f"for each of the {width} environments."
            )
    rewards = arrays[0].ravel().astype(np.float64)
    if not (fits := np.abs(rewards) < LARGEST_REWARD).all():
        raise InputError(f"the reward of environment {fits.argmin()} is {rewards[fits.argmin()]}.")
    if not isinstance(info, Mapping | list):  # a list, as from DictInfoToList, is not read
        raise InputError(f"the info is a {type(info).__name__}, but should be a dict.")
    terminal, truncated = (array.ravel().astype(bool) for array in arrays[1:])
    return observations, rewards, terminal, truncated, info if isinstance(info, Mapping) else {}


def _info_columns(
    info: Any, width: int, prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, Array, Bools]]:
    """Each key with a number for each copy, and the flags of the copies that gave one."""
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if key in _NOT_LOGGED or str(key).startswith("_"):
            continue
        if isinstance(value, Mapping):
            if depth < MOST_INFO_NESTING:
                yield from _info_columns(value, width, f"{prefix}{key}/", depth + 1)
        elif getattr(value, "shape", None) == (width,):
            values, is_there = to_numpy((value, info.get(f"_{key}", np.ones(width, bool))))
            if values.dtype.kind in "biuf":
                yield f"{prefix}{key}", values, is_there
