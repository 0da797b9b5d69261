"""Notices rewards that come by luck, and are large enough to outweigh all the others.

Most rollouts then lack them. Normalised advantages and many clipped epochs move the policy about as
far for each rollout, so it follows the usual rollout, and not the mean one.
"""

import numpy as np

from briskrl.core.arrays import Bools, Doubles, Floats
from briskrl.core.rollout import Rollout
from briskrl.kernels.jit import kernel

_KURTOSIS = 10.0  # a normal distribution has 3, and a prize of one in n has about n
_ALIKE = 0.75  # the squared mean size of the rewards that are not 0, over their mean square
_KEPT = 0.9  # of the sums, from one rollout to the next


@kernel
def add_surprises(
    reward: Floats, value: Floats, last: Bools, terminal: Bools, gamma: float, sums: Doubles
) -> None:
    """A surprise is as much of a reward's deviation as the critic did not foresee."""
    mean = 0.0
    for t in range(1, len(reward)):
        for b in range(reward.shape[1]):
            mean += reward[t, b] / reward[1:].size
    for t in range(1, len(reward)):
        for b in range(reward.shape[1]):
            if not last[t - 1, b]:
                r = np.float64(reward[t, b])
                error = r + gamma * value[t, b] * (not terminal[t, b]) - value[t - 1, b]
                sums[0] += 1
                sums[1] += (r - mean) ** 2
                sums[2] += min(abs(r - mean), abs(error)) ** 4
                sums[3] += r != 0
                sums[4] += abs(r)
                sums[5] += r * r


class RareRewards:
    def __init__(self) -> None:
        self.sums = np.zeros(6)

    def watch(self, r: Rollout, gamma: float) -> float:
        """How many times the surprises' recent kurtosis is over the limit."""
        self.sums *= _KEPT
        add_surprises(r.reward, r.value, r.last, r.terminal, gamma, self.sums)
        steps, deviations, surprises, rewards, sizes, squares = self.sums.tolist()
        # A sparse reward of one size has no smaller one to lose to.
        if sizes**2 >= _ALIKE * rewards * squares or not (deviations**2):
            return 0.0
        return float(steps * surprises / (_KURTOSIS * deviations**2))
