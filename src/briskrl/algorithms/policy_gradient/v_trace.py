"""V-trace, over a rollout's [rows, environments] arrays."""

from briskrl.core.arrays import Bools, Floats
from briskrl.core.jit import kernel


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
