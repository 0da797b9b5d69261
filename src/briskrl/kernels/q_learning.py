"""Q-learning's targets, and its loss's slopes by hand. A test holds those equal to autograd's."""

import math

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.engines.compiled.mlp import backward, forward
from briskrl.engines.compiled.optimizers import Adam, adam, norm, shrinkage

_SLOPE = 1e-3  # keeps the inverse of `rescale` from growing without bound


@kernel
def n_step(
    cells: Array,
    spans: Ints,
    burn_in: int,
    steps: int,
    reward: Floats,
    terminal: Bools,
    gamma: float,
    unit: float,
    returns: Doubles,
    discounts: Doubles,
    ends: Ints,
) -> None:
    """For each step of each window: target = `returns` + `discounts` * the value at place `ends`.

    A return stops short at the window's final column, where it bootstraps as from a time limit,
    and at a `terminal`, where it doesn't. `reward` and `terminal` are flat. Returns are counted
    in the network's `unit`.
    """
    for n in range(len(cells)):
        for t in range(returns.shape[1]):
            total, discount, k = 0.0, 1.0, burn_in + t
            while k < min(burn_in + t + steps, spans[n, 1]) and discount:
                k += 1
                total += discount * reward[cells[n, k]]
                discount *= 0.0 if terminal[cells[n, k]] else gamma
            returns[n, t], discounts[n, t] = total / unit, discount
            ends[n, t] = n * cells.shape[1] + min(k, spans[n, 1])


@kernel
def rescale(x: float) -> float:
    """The function h of Pohlen et al. 2018, which squeezes large values."""
    return math.copysign(math.sqrt(abs(x) + 1) - 1, x) + _SLOPE * x


@kernel
def unscale(x: float) -> float:
    root = (math.sqrt(1 + 4 * _SLOPE * (abs(x) + 1 + _SLOPE)) - 1) / (2 * _SLOPE)
    return math.copysign(root * root - 1, x)


@kernel
def bootstrap(
    chooser: Floats,
    judge: Floats,
    mask: Bools,
    cells: Ints,
    returns: Doubles,
    discounts: Doubles,
    is_rescaled: bool,
    targets: Floats,
) -> None:
    """Adds what `judge` says of the legal action that `chooser` rates highest in each cell."""
    for n in range(len(cells)):
        best = -1
        for a in range(mask.shape[1]):
            if mask[cells[n], a] and (best < 0 or chooser[n, a] > chooser[n, best]):
                best = a
        later = np.float64(judge[n, best]) if best >= 0 else 0.0
        if is_rescaled:
            targets[n] = rescale(returns[n, 0] + discounts[n, 0] * unscale(later))
        else:
            targets[n] = returns[n, 0] + discounts[n, 0] * later


@kernel
def duel(outputs: Floats, values: Floats) -> None:
    """Turns advantages into action values (Wang et al. 2016, equation 9)."""
    for n in range(len(outputs)):
        shift = values[n, 0] - outputs[n].sum() / np.float32(outputs.shape[1])
        for a in range(outputs.shape[1]):
            outputs[n, a] += shift


@kernel
def objective(
    q: Floats,
    cells: Ints,
    action: Floats,
    targets: Floats,
    weights: Floats,
    huber: bool,
    grads: Floats,
    value_grads: Floats,
    errors: Doubles,
) -> tuple[float, float]:
    """Returns the loss and the mean value of the actions taken. `weights` sum to at most 1.

    With `value_grads`, `grads` are by the advantages that `duel` was given.
    """
    loss, taken = 0.0, 0.0
    for n in range(len(cells)):
        a = int(action[cells[n], 0])
        error = errors[n] = q[n, a] - targets[n]
        pull = min(max(error, -1.0), 1.0) if huber else error
        loss += weights[n] * pull * (error - 0.5 * pull)
        taken += q[n, a]
        slope = weights[n] * pull
        for other in range(q.shape[1]):
            grads[n, other] = -slope / q.shape[1] if len(value_grads) else 0.0
        grads[n, a] += slope
        if len(value_grads):
            value_grads[n, 0] = slope
    return loss, taken / len(cells)


@kernel
def descend(
    inputs: Floats,
    tower: tuple[Ints, Floats, Floats, Floats, Floats],
    optimizer: Adam,
    cells: Ints,
    action: Floats,
    targets: Floats,
    shares: Floats,
    huber: bool,
    signals: Doubles,
) -> None:
    """An update for each row of `cells`. Calling its parts from Python would add a third."""
    layers, kept, grads, q, by_q = tower
    weights, gradient, means, squares, most, rate, epsilon, updates = optimizer
    size, errors, none = len(shares), np.empty(len(shares)), by_q[:0]
    for k in range(len(cells)):
        batch = inputs[k * size : (k + 1) * size]
        forward(weights, layers, batch, kept)
        loss, mean = objective(q, cells[k], action, targets[k], shares, huber, by_q, none, errors)
        backward(weights, layers, batch, kept, grads, gradient, none)
        length = norm(gradient)
        shrink = shrinkage(length, most)
        adam(weights, gradient, means, squares, shrink, rate, epsilon, updates + k + 1)
        signals[k, 0], signals[k, 1], signals[k, 2] = loss, length, mean
