"""Notices rewards that come by luck, and are large enough to outweigh all the others.

Most rollouts then lack them. Normalised advantages and many clipped epochs move the policy about as
far for each rollout, so it follows the usual rollout, and not the mean one.
"""

import numpy as np

from briskrl.core.arrays import Bools, Doubles, Floats
from briskrl.core.rollout import Rollout
from briskrl.kernels.jit import kernel

_KURTOSIS = 10.0  # a normal distribution has 3, and a prize of one in n has about n
_KEPT = 0.9  # of the sums, from one rollout to the next


@kernel
def add_surprises(
    reward: Floats, value: Floats, last: Bools, terminal: Bools, gamma: float, sums: Doubles
) -> None:
    """Adds the count of rewards, their squared deviations, and their surprises to the fourth.

    A surprise is as much of a deviation as the critic did not foresee. Zeros are left out, since a
    sparse reward has no usual one to lose to.
    """
    count, total = 0, 0.0
    for t in range(1, len(reward)):
        for b in range(reward.shape[1]):
            count, total = count + (reward[t, b] != 0), total + reward[t, b]
    for t in range(1, len(reward)):
        for b in range(reward.shape[1]):
            if reward[t, b] and not last[t - 1, b]:
                deviation = abs(reward[t, b] - total / count)
                error = reward[t, b] + gamma * value[t, b] * (not terminal[t, b]) - value[t - 1, b]
                sums[0] += 1
                sums[1] += deviation**2
                sums[2] += min(deviation, abs(error)) ** 4


class RareRewards:
    def __init__(self) -> None:
        self.sums = np.zeros(3)

    def watch(self, r: Rollout, gamma: float) -> bool:
        """Whether there have been such rewards lately."""
        self.sums *= _KEPT
        add_surprises(r.reward, r.value, r.last, r.terminal, gamma, self.sums)
        count, squares, surprises = self.sums.tolist()
        return bool(count * surprises > _KURTOSIS * squares**2)
