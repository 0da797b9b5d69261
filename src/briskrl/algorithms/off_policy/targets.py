"""What the critics are fitted to, and the temperature that weighs entropy in it."""

import math

import numpy as np

from briskrl.algorithms.off_policy.actor_objectives import cautious, squash
from briskrl.algorithms.off_policy.settings import Rules
from briskrl.core.arrays import Doubles, Floats
from briskrl.core.jit import kernel
from briskrl.engines.compiled.descent import adam
from briskrl.engines.compiled.mlp import TANH, activate

_EPSILON = 1e-8  # Adam's


@kernel
def next_actions(rules: Rules, outputs: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """With their log-probabilities, or zeros for TD3, which clips the noise and then the sum."""
    action, log_prob = np.empty_like(noise), np.zeros(len(noise), np.float32)
    if rules.is_soft:
        squash(outputs, noise, action, log_prob)
        return action, log_prob
    clip, flat, draws = rules.target_noise_clip, action.reshape(-1), noise.reshape(-1)
    for i, output in enumerate(outputs.reshape(-1)[: len(flat)]):
        flat[i] = output
    activate(flat, TANH)
    for i in range(len(flat)):
        flat[i] = min(max(flat[i] + min(max(rules.target_noise * draws[i], -clip), clip), -1), 1)
    return action, log_prob


@kernel
def soft_targets(
    first: Floats,
    last: Floats,
    log_prob: Floats,
    rewards: Doubles,
    discounts: Doubles,
    temperature: float,
    pessimism: float,
) -> Floats:
    """`first` and `last` are the target critics' values of the next actions."""
    targets = np.empty(len(rewards), np.float32)
    for n in range(len(rewards)):
        later = cautious(first[n, 0], last[n, 0], pessimism) - temperature * log_prob[n]
        targets[n] = rewards[n] + discounts[n] * later
    return targets


def new_temperature(start: float) -> Floats:
    """Its logarithm, which is what is learned; that one's gradient; and Adam's two moments."""
    return np.array([math.log(start), 0, 0, 0], np.float32)


@kernel
def tune_temperature(state: Floats, excess_entropy: float, rate: float, count: int) -> None:
    """Makes update number `count`. The temperature falls while the entropy is over its target."""
    state[1] = excess_entropy
    adam(state[:1], state[1:2], state[2:3], state[3:], 1.0, rate, _EPSILON, count)
