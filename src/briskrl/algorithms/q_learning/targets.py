"""Q-learning's targets: bootstrapping, Munchausen's bonus, and R2D2's priorities."""

import math
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.kernels.jit import kernel
from briskrl.kernels.value_rescaling import rescale, unscale

_LARGEST_PENALTY = 1.0  # Munchausen's clip of the log-policy


class Backup(NamedTuple):
    """How a state's value comes from its action values."""

    is_rescaled: bool
    temperature: float = 0.0  # of a softmax policy; 0 is the greedy one


@kernel
def _unscaled(q: float, is_rescaled: bool) -> float:
    return unscale(np.float64(q)) if is_rescaled else np.float64(q)


@kernel
def _state_value(
    q_select: Floats, q_target: Floats, n: int, mask: Bools, cell: int, backup: Backup
) -> float:
    """By `q_target`, of the policy that `q_select` gives over legal actions, with its entropy."""
    is_rescaled, temperature, best = backup.is_rescaled, backup.temperature, -1
    for a in range(mask.shape[1]):
        if mask[cell, a] and (best < 0 or q_select[n, a] > q_select[n, best]):
            best = a
    if best < 0 or not temperature:
        return _unscaled(q_target[n, best], is_rescaled) if best >= 0 else 0.0
    top, total, tilt = _unscaled(q_select[n, best], is_rescaled), 0.0, 0.0
    for a in range(mask.shape[1]):
        if mask[cell, a]:
            gap = _unscaled(q_select[n, a], is_rescaled) - top
            weight = math.exp(gap / temperature)
            total += weight
            tilt += weight * (_unscaled(q_target[n, a], is_rescaled) - gap)
    return tilt / total + temperature * math.log(total)


@kernel
def bootstrap(
    q_select: Floats,
    q_target: Floats,
    mask: Bools,
    cells: Ints,
    returns: Doubles,
    discounts: Doubles,
    is_rescaled: bool,
    temperature: float,
    targets: Floats,
) -> None:
    """Adds the `q_target` of the legal action with the highest `q_select`, in each cell.

    With a `temperature`, it adds the soft value in its place.
    """
    for n in range(len(cells)):
        later = _state_value(
            q_select, q_target, n, mask, cells[n], Backup(is_rescaled, temperature)
        )
        total = returns[n, 0] + discounts[n, 0] * later
        targets[n] = rescale(total) if is_rescaled else total


@kernel
def state_values(q: Floats, mask: Bools, cells: Ints, backup: Backup) -> Doubles:
    values = np.empty(len(cells))
    for n in range(len(cells)):
        values[n] = _state_value(q, q, n, mask, cells[n], backup)
    return values


@kernel
def log_policy(q: Floats, mask: Bools, cells: Ints, action: Floats, backup: Backup) -> Doubles:
    """Munchausen's bonus (Vieillard et al. 2020), before its weight: the temperature times the
    log-probability of the action taken, which is that action's value less the soft value.
    """
    bonuses = state_values(q, mask, cells, backup)
    for n in range(len(cells)):
        taken = _unscaled(q[n, int(action.flat[cells[n]])], backup.is_rescaled)
        bonuses[n] = min(max(taken - bonuses[n], -_LARGEST_PENALTY), 0.0)
    return bonuses


@kernel
def rescale_all(values: Floats) -> None:
    for n in range(len(values)):
        values[n] = rescale(np.float64(values[n]))


def sequence_errors(errors: Doubles, is_step: Bools, mix: float) -> Doubles:
    """R2D2's mixture of each row's largest and mean absolute error."""
    sizes = np.abs(errors) * is_step
    mixed: Doubles = mix * sizes.max(1) + (1 - mix) * sizes.sum(1) / is_step.sum(1).clip(1)
    return mixed
