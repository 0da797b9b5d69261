"""Finds when a batch resets its copies, if it doesn't say, by playing it at random."""

from time import perf_counter

import numpy as np
from gymnasium.vector import AutoresetMode

from briskrl.core.arrays import Doubles, Ints
from briskrl.core.errors import InputError
from briskrl.core.specs import ActionSpec
from briskrl.envs.adapters.batched.environment import BatchedEnv
from briskrl.envs.checks.random_play import random_action

_STEPS, _SECONDS = 2100, 10.0  # two episodes, under the usual limit of 1,000 steps
_COPIES, _NUMBERS = 16, 256  # that are looked at, of the batch and of an observation
_ENOUGH, _FEWEST = 32, 4  # endings
_CLEAR = 2.0  # the ratio of two distances that tells them apart


class NeverResets(InputError):
    pass


def try_reset_mode(batch: BatchedEnv, actions: ActionSpec) -> AutoresetMode | None:
    """None if play doesn't tell. `batch` is in same-step mode, which hides nothing it returns."""
    rng, count = np.random.default_rng(0), min(batch.width, _COPIES)
    batch.reset(0, is_trial=True)
    seen, paid, ended = [_look(batch, count)], [np.zeros(count)], [np.zeros(count, bool)]
    deadline, endings = perf_counter() + _SECONDS, np.zeros(count, int)
    while len(seen) <= _STEPS and perf_counter() < deadline:
        moves = [random_action(actions, mask, rng) for mask in batch.shown[-1][:count]]
        outcome = batch.step_some(np.array(moves, np.float32), np.arange(len(moves)))
        if batch.has_given_finals:
            return AutoresetMode.SAME_STEP
        batch.restart()
        seen.append(_look(batch, count))
        paid.append(outcome.rewards[:count])
        ended.append(outcome.last[:count])
        endings += ended[-2]
        if endings.sum() >= _ENOUGH and endings.max() >= _FEWEST:
            break

    last = np.array(ended)
    steps, copies = np.nonzero(last[:-1])
    if not len(steps):
        return None
    again = last[steps + 1, copies]
    if again.all() and not last[1].any() and len(steps) >= _FEWEST:
        raise NeverResets(
            "this batch never resets a copy whose episode has ended. Reset it in `step` or, if "
            '`reset` takes a reset_mask, set metadata["autoreset_mode"] to AutoresetMode.DISABLED.'
        )
    if again.any():  # a step that only resets ends nothing
        return AutoresetMode.SAME_STEP
    if mode := _by_lengths([np.flatnonzero(column) for column in last.T]):
        return mode
    if np.array(paid)[steps + 1, copies].any():  # nor does it pay
        return AutoresetMode.SAME_STEP
    return _by_observations(np.array(seen), steps, copies) if len(steps) >= _FEWEST else None


def _look(batch: BatchedEnv, count: int) -> Doubles:
    parts = [
        part[:count, :: -(-part.shape[1] // _NUMBERS)] for part in batch.shown[:-1] if part.size
    ]
    return np.nan_to_num(np.concatenate(parts, axis=1, dtype=np.float32)).astype(np.float64)


def _by_lengths(endings: list[Ints]) -> AutoresetMode | None:
    """Where a copy's episodes are all as long, a reset that takes a step shows as one more."""
    extras = [gap - steps[0] for steps in endings for gap in np.diff(steps).tolist()]
    if len(extras) < _FEWEST or len(set(extras)) > 1:
        return None
    return {0: AutoresetMode.SAME_STEP, 1: AutoresetMode.NEXT_STEP}.get(int(extras[0]))


def _by_observations(seen: Doubles, steps: Ints, copies: Ints) -> AutoresetMode | None:
    """A reset is a jump, and it lands near the first observations. `seen` is [step, copy, :]."""
    spread = seen.std((0, 1))
    seen = seen / np.where(spread > 0, spread, 1)
    before, at, after = (seen[steps + shift, copies] for shift in (-1, 0, 1))

    def from_starts(rows: Doubles) -> float:
        return float(np.linalg.norm(rows[:, None] - seen[0], axis=2).min(1).mean())

    def jump(start: Doubles, end: Doubles) -> float:
        return float(np.linalg.norm(end - start, axis=1).mean())

    for same_step, next_step in (
        (from_starts(after), from_starts(at)),
        (jump(before, at), jump(at, after)),
    ):
        if same_step > _CLEAR * next_step:
            return AutoresetMode.SAME_STEP
        if next_step > _CLEAR * same_step:
            return AutoresetMode.NEXT_STEP
    return None
