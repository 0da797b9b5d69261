"""Lambda-returns over a rollout's [rows, environments] arrays."""

from briskrl.core.arrays import Bools, Floats
from briskrl.core.jit import kernel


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
