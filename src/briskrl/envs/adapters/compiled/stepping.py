"""The kernel that steps copies of any compiled environment, and writes their rows of a rollout.

Tables say where each number lies and what type it has, so it compiles once for all spaces.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types

from briskrl.core.arrays import Bools, Doubles
from briskrl.envs.results import LARGEST_REWARD
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import (
    DoubleMatrix,
    Indices,
    Matrices,
    Matrix,
    Table,
    call,
    reference_to,
)
from briskrl.kernels.simd import intrinsic

AS_IT_IS = -(2**63)
"""In place of the value that a number must equal, for its element of a one-hot vector to be 1."""
_REWARD, _TERMINATED = 0, 8  # bytes into a slot
_Flags = Annotated[Bools, types.boolean[:, ::1]]


class Tables(NamedTuple):
    """A row that is about a number in the slot starts with its offset and its type's code."""

    actions: Table  # and then the first choice, and how many there are, or 0 for a real number
    axes: DoubleMatrix  # for each of `actions`, as `actions.axes` has them
    ranges: Table  # and then the least and the most that it may be
    shown: Table  # and then AS_IT_IS, or the value that it is compared with
    mask: Table
    summed: Table
    reported: Table


class Stepping(NamedTuple):
    reset: int  # the addresses of the `Program`'s kernels
    step: int
    limit: int  # of an episode's steps, or 0
    tables: Tables
    # These are for each copy.
    addresses: Table  # of its slot, and of its bit generator
    lengths: Indices  # of its episode, or -1 if a reset is due
    is_stepping: Indices  # so that the one which raised can be found
    totals: DoubleMatrix  # its score, the sums, and the latest numbers that are reported
    # These are the rollout's.
    targets: Table  # for each array: its address, a cell's bytes, its code, its span of `shown`
    mask: Annotated[Bools, types.boolean[:, :, ::1]]
    costs: Matrices
    action: Matrices
    reward: Matrix
    episode_step: Table
    last: _Flags
    terminal: _Flags
    finals: Annotated[Doubles, types.float64[:, :, ::1]]  # `totals`, in an episode's last row


STEPPING = reference_to(Stepping)


@intrinsic
def _at(typing: Any, address: Any, kind: Any) -> Any:
    pointer = types.CPointer(kind.instance_type)  # type: ignore[no-untyped-call]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(types.intp, kind), emit


@kernel
def _read(address: int, code: int) -> float:
    """The code is an index of `slots.NUMBERS`."""
    if code < 2:
        return float(_at(address, np.float64)[0] if code else _at(address, np.float32)[0])
    if code < 4:
        return float(_at(address, np.int8)[0] if code == 2 else _at(address, np.int16)[0])
    if code < 6:
        return float(_at(address, np.int32)[0] if code == 4 else _at(address, np.int64)[0])
    if code in (6, 10):
        return float(_at(address, np.uint8)[0])
    if code < 9:
        return float(_at(address, np.uint16)[0] if code == 7 else _at(address, np.uint32)[0])
    return float(_at(address, np.uint64)[0])


@kernel
def _write(address: int, code: int, value: float) -> None:
    if code == 0:
        _at(address, np.float32)[0] = value
    elif code == 1:
        _at(address, np.float64)[0] = value
    elif code in (5, 9):
        _at(address, np.int64)[0] = np.rint(value)
    elif code in (4, 8):
        _at(address, np.int32)[0] = np.int64(np.rint(value))
    elif code in (3, 7):
        _at(address, np.int16)[0] = np.int64(np.rint(value))
    else:
        _at(address, np.int8)[0] = np.int64(np.rint(value))


@kernel
def step(row: int, first: int, stop: int, s: Stepping) -> None:
    """Takes the actions of the row before, or resets. A bad value raises a ValueError."""
    t, totals, width = s.tables, s.totals, len(s.lengths)
    for b in range(first, stop):
        slot, bits, length = s.addresses[b, 0], s.addresses[b, 1], s.lengths[b] + 1
        reward, is_terminal, is_sound = 0.0, False, True
        s.is_stepping[b], s.episode_step[row, b] = 1, length
        if length:
            for k in range(len(t.actions)):
                x: float = np.float64(s.action[row - 1, b, k])
                if t.actions[k, 3]:
                    x = np.float64(t.actions[k, 2] + int(x) % t.actions[k, 3])
                else:
                    x = min(max(t.axes[k, 0] + t.axes[k, 1] * x, t.axes[k, 2]), t.axes[k, 3])
                _write(slot + t.actions[k, 0], t.actions[k, 1], x)
            call(s.step, (slot, bits))
            reward = _at(slot + _REWARD, np.float64)[0]
            is_terminal = _at(slot + _TERMINATED, np.uint8)[0] != 0
        else:
            call(s.reset, (slot, bits))
        is_last = is_terminal or 0 < s.limit <= length
        totals[b, 0] = totals[b, 0] + reward if length else 0.0
        for k in range(len(t.summed)):
            x = _read(slot + t.summed[k, 0], t.summed[k, 1]) if length else 0.0
            totals[b, 1 + k] = totals[b, 1 + k] + x if length else 0.0
            is_sound &= bool(abs(x) < LARGEST_REWARD)
            if k < s.costs.shape[2]:
                s.costs[row, b, k] = x
        for k in range(len(t.reported)):
            totals[b, 1 + len(t.summed) + k] = _read(slot + t.reported[k, 0], t.reported[k, 1])
        for k in range(len(t.ranges)):
            x = _read(slot + t.ranges[k, 0], t.ranges[k, 1])
            is_sound &= t.ranges[k, 2] <= x <= t.ranges[k, 3] and x == np.floor(x)
        if not (is_sound and abs(reward) < LARGEST_REWARD):
            raise ValueError("a value is out of its range")
        for k in range(len(s.targets)):
            cell, code = s.targets[k, 0] + (row * width + b) * s.targets[k, 1], s.targets[k, 2]
            for i in range(s.targets[k, 3], s.targets[k, 4]):
                x = _read(slot + t.shown[i, 0], t.shown[i, 1])
                _write(cell, code, x if t.shown[i, 2] == AS_IT_IS else 1.0 * (x == t.shown[i, 2]))
                cell += 4 if code == 0 else 8 if code == 1 else 1
        has_legal = False
        for k in range(0 if is_terminal else len(t.mask)):
            s.mask[row, b, k] = _read(slot + t.mask[k, 0], t.mask[k, 1]) != 0
            has_legal |= s.mask[row, b, k]
        for k in range(len(t.mask) if is_last and not has_legal else 0):
            s.mask[row, b, k] = True
        for k in range(totals.shape[1] if is_last else 0):
            s.finals[row, b, k] = totals[b, k]
        s.reward[row, b], s.terminal[row, b], s.last[row, b] = reward, is_terminal, is_last
        s.lengths[b], s.is_stepping[b] = -1 if is_last else length, 0
