"""A batch of environments, as an actor drives it: in whole arrays, whatever its reset mode."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from briskrl.core.arrays import Array, Bools, Doubles, Floats, Ints
from briskrl.core.errors import InputError, short_repr, unknown, warn
from briskrl.core.protocols import Baseline, Call
from briskrl.envs.adapters.batched import infos, libraries, raw_rewards
from briskrl.envs.adapters.batched.envpool import pool_of
from briskrl.envs.adapters.batched.libraries import device_of, to_device, to_numpy
from briskrl.envs.families import layers
from briskrl.envs.results import LARGEST_REWARD, NOTHING_SUMMED, Summed
from briskrl.envs.spaces import batches
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.system.watchdog import watched

_LOST_FINAL = (
    "this batch resets at once, and has no final observation in its info (final_obs). So a time "
    "limit bootstraps from the observation before it, which makes values a little wrong."
)
_GUESSED_MODE = (
    "this batch doesn't say when it resets a copy, and a trial didn't show it. It is taken to be "
    'AutoresetMode.{}. If that is wrong, set metadata["autoreset_mode"].'
)


class Outcome(NamedTuple):
    rewards: Doubles  # to learn from
    terminal: Bools
    last: Bools
    raw: Doubles  # to score by


class BatchedEnv:
    """`shown` holds each part of the observations, any critic's inputs, and then the masks.

    Each has a row for each copy, as `latest` has of the last step's numbers that are `summed`.
    After `step`, a copy that ended shows its final observation. Call `restart` before the next.
    """

    def __init__(
        self,
        made: Any,
        name: str,
        interface: Interface,
        mode: AutoresetMode | None,
        is_quiet: bool = True,
        summed: Summed = NOTHING_SUMMED,
    ) -> None:
        """`made` comes from `sources.make`. `mode` is None if nothing has shown it."""
        env = libraries.as_vector_env(made, name)
        self.width = int(libraries.attribute(env, "num_envs"))
        self.resets = 0  # by which an actor sees that evaluation has borrowed it
        self._env = env
        self._codec = Codec(interface)
        self.shown, self._firsts = self._buffers(self.width), self._buffers(self.width)
        self.summed, self.latest = summed, np.zeros((self.width, len(summed.keys)))
        self.has_given_finals = False
        self._rule: Baseline | None = None
        self._observations: Any = None  # the newest, as they came
        self._mode, self._is_guess = mode or libraries.usual_reset_mode(env), mode is None
        self._pool, self._read_raw = pool_of(made), raw_rewards.reader_of(made)
        self._ask_masks = _mask_method(env) if self._codec.actions.choices else None
        self._ended: Ints = np.zeros(0, np.int64)
        self._info: Any = {}
        self._device: Any = None
        self._unsaid = set() if is_quiet else {_LOST_FINAL, _GUESSED_MODE}

    @watched
    def reset(self, seed: int, is_trial: bool = False) -> None:
        """A trial resets often, and doesn't pay for the new EnvPool that a seed takes."""
        if self._pool and not is_trial:
            self._pool.reseed(seed)
        result = self._env.reset(seed=seed)
        self._show(*_checked_reset(result, self.width), self.shown)
        self._device, self._ended = device_of(result[0]), self._ended[:0]
        self.resets, self._observations = self.resets + 1, result[0]
        if self._rule:
            for copy in range(self.width):
                self._rule.reset(copy)

    @watched
    def step(self, actions: Floats) -> Outcome:
        taken = self._ruled(self._rule) if self._rule else self._codec.decoder.decode_all(actions)
        result = self._env.step(to_device(taken, self._device))
        observations, rewards, terminal, truncated, info = _checked_step(result, self.width)
        self._observations = observations
        for k, key in enumerate(self.summed.keys):
            self.latest[:, k] = infos.step_numbers(info, key, self.width)
        last, raw, to_reset = terminal | truncated, rewards, None
        if self._read_raw:
            raw, lost_life = self._read_raw(rewards, info)
            if self._mode is AutoresetMode.DISABLED:
                to_reset = np.flatnonzero(last & lost_life)
            terminal, last = terminal | lost_life, last & ~lost_life
        if len(resetting := self._ended):  # in next-step mode, this step only resets them
            if last[resetting].any():
                raise InputError(
                    f"environment {resetting[last[resetting].argmax()]} ended on the step that "
                    'should only reset it. If it resets at once, set metadata["autoreset_mode"] '
                    "to AutoresetMode.SAME_STEP."
                )
            if self._is_guess:
                self._judge_guess(was_paid=bool(rewards[resetting].any()))
            rewards[resetting] = raw[resetting] = self.latest[resetting] = 0
        self._ended = ended = np.flatnonzero(last)
        finals = next((info[key] for key in infos.FINAL_KEYS if key in info), None)
        if finals is not None:
            self.has_given_finals, self._is_guess = True, False
            if self._mode is AutoresetMode.NEXT_STEP:
                self._mode = AutoresetMode.SAME_STEP  # older batches don't say so
        self._info = info.get("final_info", info) if len(ended) else info
        if len(ended) and self._mode is AutoresetMode.SAME_STEP:
            self._show(observations, info, self._firsts)
            self._take(self._firsts, ~last)
            self._show_finals(finals, is_needed=bool((truncated & ~terminal).any()))
        else:
            self._show(observations, info, self.shown)
        if to_reset is not None and len(to_reset):
            self._reset_only(to_reset)
            self._take(self._firsts, to_reset)
        if len(ended) and (mask := self.shown[-1]).size:
            mask[ended] |= ~mask[ended].any(1, keepdims=True)
        return Outcome(rewards, terminal, last, raw)

    def follow(self, baseline: Baseline) -> None:
        """For evaluation, where only each copy's first episode counts."""
        self._rule = baseline

    def _ruled(self, rule: Baseline) -> Any:
        seen, moves = (
            libraries.attribute(self._env, f"single_{name}_space")
            for name in ("observation", "action")
        )
        each = iterate(batch_space(seen, self.width), to_numpy(self._observations))
        # The rule isn't asked about an episode that is over.
        actions = [
            moves.sample() if copy in self._ended else rule.act(copy, observation)
            for copy, observation in enumerate(each)
        ]
        room: Any = create_empty_array(moves, self.width)
        return concatenate(moves, actions, room)

    def step_some(self, actions: Floats, copies: Ints) -> Outcome:
        """Takes the actions of those copies only. The rest take their first legal one."""
        every, start = np.zeros((self.width, actions.shape[1]), np.float32), 0
        for part, count in enumerate(self._codec.actions.choices):
            if not (mask := self.shown[-1][:, start : (start := start + count)]).all():
                every[:, part] = mask.argmax(1)
        every[copies] = actions[copies]
        return self.step(every)

    @watched
    def restart(self) -> Ints:
        """Returns the copies that now show a first observation. In next-step mode, none does."""
        ended = self._ended
        if self._mode is AutoresetMode.NEXT_STEP or not len(ended):
            return ended[:0]
        if self._mode is AutoresetMode.DISABLED:
            self._reset_only(ended)
        self._take(self._firsts, ended)
        self._ended = ended[:0]
        return ended

    def reports(self, copies: Ints) -> list[dict[str, float]]:
        """The numbers in the final `info` of each copy that has just ended."""
        return infos.numbers(self._info, copies, self.width)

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

    def _judge_guess(self, was_paid: bool) -> None:
        """Episodes may be too long for the trial. A step that only resets pays nothing."""
        if was_paid:
            self._mode, self._is_guess = AutoresetMode.SAME_STEP, False
        else:
            self._warn_once(_GUESSED_MODE)

    def _warn_once(self, warning: str) -> None:
        if warning in self._unsaid:
            self._unsaid.remove(warning)
            warn(warning.format(self._mode.name))

    def _reset_only(self, copies: Ints) -> None:
        flags = np.zeros(self.width, bool)
        flags[copies] = True
        result = self._env.reset(options={"reset_mask": to_device(flags, self._device)})
        self._show(*_checked_reset(result, self.width), self._firsts)

    def _buffers(self, rows: int) -> list[Array]:
        parts = [np.zeros((rows, part.size), part.dtype) for part in self._codec.parts]
        critic = self._codec.critic
        own = (
            np.zeros((rows, critic.column.size), critic.column.dtype)
            if critic
            else np.zeros((rows, 0))
        )
        return [*parts, own, np.ones((rows, sum(self._codec.actions.choices)), bool)]

    def _take(self, others: list[Array], copies: Ints | Bools) -> None:
        for mine, theirs in zip(self.shown, others, strict=True):
            mine[copies] = theirs[copies]

    def _show(
        self, observations: Any, info: Mapping[str, Any], into: list[Array], may_ask: bool = True
    ) -> None:
        *parts, critic_inputs, mask = into
        codec, batch = self._codec, _as_batch(observations)
        if len(batch) != len(mask):
            raise InputError(f"it gave {len(batch)} observations for {len(mask)} environments.")
        codec.write_all(batch, parts)
        if codec.critic:
            codec.critic.write_all(batch, critic_inputs)
        if not mask.size:
            return
        is_there = None
        if codec.has_mask:
            masks = batches.under(batch, "action_mask")
        elif self._ask_masks and may_ask:
            masks = self._ask_masks()
        else:
            masks, is_there = infos.column(info, "action_mask")
        if masks is None:
            mask[:] = True
            return
        codec.masks.write_all(to_numpy(masks), mask)
        if is_there is not None:
            mask[~is_there] = True

    def _show_finals(self, finals: Any, is_needed: bool) -> None:
        """Without them, the copies that ended go on showing what they showed before."""
        ended = self._ended
        if infos.is_list(finals):
            ended = ended[[finals[copy] is not None for copy in ended.tolist()]]
        if finals is None or not len(ended):
            if is_needed:
                self._warn_once(_LOST_FINAL)
            return
        masks, is_there = infos.column(self._info, "action_mask")
        own = {} if masks is None else {"action_mask": _rows(masks, ended)}
        if own and is_there is not None:
            own["_action_mask"] = is_there[ended]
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
    if infos.is_list(values):
        return [to_numpy(values[copy]) for copy in copies.tolist()]
    return _as_batch(values)[copies]


def _checked_reset(result: Any, width: int) -> tuple[Any, Mapping[str, Any]]:
    if not (
        isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | list)
    ):
        raise InputError(f"`reset` returned {short_repr(result)}, and not (observations, info).")
    return result[0], infos.as_dict(result[1], width)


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
    if isinstance(info, list):
        info = infos.as_dict(info, width)
    elif not isinstance(info, Mapping):
        raise InputError(f"the info is a {type(info).__name__}, but should be a dict.")
    terminal = libraries.flags("terminated", arrays[1])
    return observations, rewards, terminal, libraries.flags("truncated", arrays[2]), info
