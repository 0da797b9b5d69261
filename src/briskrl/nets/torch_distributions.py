"""The log-probability, entropy and KL(old || new) of each step, under autograd."""

import math

import torch
from torch import Tensor

from briskrl.core.specs import ILLEGAL

Measures = tuple[Tensor, Tensor, Tensor]


def categorical(
    logits: Tensor, old: Tensor, action: Tensor, mask: Tensor, choices: tuple[int, ...]
) -> Measures:
    """Works on log-probabilities throughout, so no sum has to come to exactly one."""
    groups = logits.where(mask, ILLEGAL).split_with_sizes(choices, 1)
    groups = tuple(group.log_softmax(1) for group in groups)
    taken = [group.gather(1, action[:, k, None].long()) for k, group in enumerate(groups)]
    new = torch.cat(groups, 1)
    return torch.cat(taken, 1).sum(1), -(new.exp() * new).sum(1), (old.exp() * (old - new)).sum(1)


def gaussian(head: Tensor, old: Tensor, action: Tensor) -> Measures:
    (mean, log_std), (old_mean, old_log_std) = head.chunk(2, 1), old.chunk(2, 1)
    precision = (-2 * log_std).exp()
    log_prob = -0.5 * (action - mean).square() * precision - log_std - 0.5 * math.log(2 * math.pi)
    entropy = log_std + 0.5 * math.log(2 * math.pi * math.e)
    spread = ((2 * old_log_std).exp() + (old_mean - mean).square()) * precision
    kl = log_std - old_log_std + 0.5 * (spread - 1)
    return log_prob.sum(1), entropy.sum(1), kl.sum(1)
