"""Returns: GAE and V-trace over a rollout, and n-step sums over a replay's windows."""

from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Bools, Doubles, Floats, Ints
from briskrl.core.rollout import Rollout
from briskrl.core.specs import COSTS
from briskrl.kernels.jit import kernel
from briskrl.replay.buffer import Replay, Window, Windows
from briskrl.replay.hindsight import Relabelled


@kernel
def gae(
    reward: Floats,
    value: Floats,
    last: Bools,
    terminal: Bools,
    gamma: float,
    lam: float,
    advantage: Floats,
) -> None:
    """Generalised advantage estimation (Schulman et al. 2016), written into `advantage`.

    A `last` row is no step: it cuts the recursion, and the step before it bootstraps from its
    value unless it is also `terminal`.
    """
    rows, width = reward.shape
    for b in range(width):
        later = 0.0
        advantage[rows - 1, b] = 0.0
        for t in range(rows - 2, -1, -1):
            if last[t, b]:
                later = 0.0
            elif terminal[t + 1, b]:
                later = reward[t + 1, b] - value[t, b]
            else:
                later = reward[t + 1, b] + gamma * (value[t + 1, b] + lam * later) - value[t, b]
            advantage[t, b] = later


@kernel
def v_trace(
    reward: Floats,
    value: Floats,
    last: Bools,
    terminal: Bools,
    ratio: Floats,
    gamma: float,
    lam: float,
    caps: tuple[float, float],
    target: Floats,
    advantage: Floats,
) -> None:
    """V-trace (Espeholt et al. 2018, sections 4.1 and 4.2). `caps` are its rho-bar and c-bar.

    `ratio` is the learner's probability of each action over the actor's. The target of a row that
    is no step is its value, so no episode reads the next one's.
    """
    rows, width = reward.shape
    for b in range(width):
        for t in range(rows - 1, -1, -1):
            target[t, b], advantage[t, b] = value[t, b], 0.0
            if t == rows - 1 or last[t, b]:
                continue
            rho, trace = min(caps[0], ratio[t, b]), lam * min(caps[1], ratio[t, b])
            discount = 0.0 if terminal[t + 1, b] else gamma
            gain = reward[t + 1, b] - value[t, b]
            target[t, b] += rho * (gain + discount * value[t + 1, b])
            target[t, b] += discount * trace * (target[t + 1, b] - value[t + 1, b])
            advantage[t, b] = rho * (gain + discount * target[t + 1, b])


class Returns(NamedTuple):
    """[windows, length]: a target is `rewards` + `discounts` * the value at `ends`."""

    rewards: Doubles
    discounts: Doubles
    ends: Ints  # places in the windows' cells, counted flat


def n_step_returns(
    steps: Replay | Relabelled | Rollout,
    windows: Windows,
    window: Window,
    gamma: float,
    unit: float,
    cost: int | None = None,
) -> Returns:
    """Of the rewards, or of that cost. `unit` is the amount that the network counts as 1."""
    paid = steps.reward if cost is None else steps.columns[COSTS][..., cost]
    shape = (len(windows.starts), window.length)
    rewards, discounts, ends = np.empty(shape), np.empty(shape), np.empty(shape, np.int64)
    n_step(
        windows.cells,
        windows.spans,
        window.burn_in,
        window.ahead,
        paid.reshape(-1),
        steps.terminal.ravel(),
        gamma,
        unit,
        rewards,
        discounts,
        ends,
    )
    return Returns(rewards, discounts, ends)


@kernel
def n_step(
    cells: Array,
    spans: Ints,
    burn_in: int,
    n_steps: int,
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
            while k < min(burn_in + t + n_steps, spans[n, 1]) and discount:
                k += 1
                total += discount * reward[cells[n, k]]
                discount *= 0.0 if terminal[cells[n, k]] else gamma
            returns[n, t], discounts[n, t] = total / unit, discount
            ends[n, t] = n * cells.shape[1] + min(k, spans[n, 1])
