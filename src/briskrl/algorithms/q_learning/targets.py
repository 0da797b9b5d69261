"""Q-learning's targets: bootstrapping, and R2D2's priorities."""

import numpy as np

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.core.jit import kernel
from briskrl.core.value_rescaling import rescale, unscale


@kernel
def bootstrap(
    q_select: Floats,
    q_target: Floats,
    mask: Bools,
    cells: Ints,
    returns: Doubles,
    discounts: Doubles,
    is_rescaled: bool,
    targets: Floats,
) -> None:
    """Adds the `q_target` of the legal action with the highest `q_select`, in each cell."""
    for n in range(len(cells)):
        best = -1
        for a in range(mask.shape[1]):
            if mask[cells[n], a] and (best < 0 or q_select[n, a] > q_select[n, best]):
                best = a
        later = np.float64(q_target[n, best]) if best >= 0 else 0.0
        if is_rescaled:
            targets[n] = rescale(returns[n, 0] + discounts[n, 0] * unscale(later))
        else:
            targets[n] = returns[n, 0] + discounts[n, 0] * later


def sequence_errors(errors: Doubles, is_step: Bools, mix: float) -> Doubles:
    """R2D2's mixture of each row's largest and mean absolute error."""
    sizes = np.abs(errors) * is_step
    mixed: Doubles = mix * sizes.max(1) + (1 - mix) * sizes.sum(1) / is_step.sum(1).clip(1)
    return mixed
