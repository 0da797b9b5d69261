"""Optimiser steps on flat vectors. `shrink` is the factor that gradient clipping asks for."""

import math

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.core.jit import kernel
from briskrl.core.specs import ADAM_BETAS, CENTERED_DECAY, RMSPROP_DECAY

f32 = np.float32
# The moments of a dead unit decay into denormal numbers, which some processors are slow on.
_TINY = f32(1e-30)


@kernel
def norm(gradient: Floats) -> float:
    total = 0.0
    for i in range(len(gradient)):
        total += np.float64(gradient[i]) * gradient[i]
    return math.sqrt(total)


@kernel
def shrinkage(norm: float, most: float) -> float:
    return min(1.0, most / (norm + 1e-6))


@kernel
def adam(
    weights: Floats,
    gradient: Floats,
    means: Floats,
    squares: Floats,
    shrink: float,
    rate: float,
    epsilon: float,
    step: int,
) -> None:
    beta1, beta2 = ADAM_BETAS
    size, unbias = f32(rate / (1 - beta1**step)), f32(1 / math.sqrt(1 - beta2**step))
    for i in range(len(weights)):
        g = gradient[i] * f32(shrink)
        mean = means[i] + f32(1 - beta1) * (g - means[i])
        square = f32(beta2) * squares[i] + f32(1 - beta2) * g * g
        means[i] = f32(0) if abs(mean) < _TINY else mean
        squares[i] = f32(0) if square < _TINY else square
        weights[i] -= size * mean / (np.sqrt(square) * unbias + f32(epsilon))


@kernel
def rmsprop(
    weights: Floats,
    gradient: Floats,
    squares: Floats,
    shrink: float,
    rate: float,
    inside: float,
    outside: float,
) -> None:
    """TensorFlow adds its epsilon `inside` the square root, and PyTorch `outside`."""
    for i in range(len(weights)):
        g = gradient[i] * f32(shrink)
        square = f32(RMSPROP_DECAY) * squares[i] + f32(1 - RMSPROP_DECAY) * g * g
        squares[i] = f32(0) if square < _TINY else square
        weights[i] -= f32(rate) * g / (np.sqrt(square + f32(inside)) + f32(outside))


@kernel
def centered_rmsprop(
    weights: Floats,
    gradient: Floats,
    means: Floats,
    squares: Floats,
    shrink: float,
    rate: float,
    epsilon: float,
) -> None:
    """Graves 2013, as in Mnih et al. 2015: divides by the deviation, with epsilon in the root."""
    for i in range(len(weights)):
        g = gradient[i] * f32(shrink)
        mean = means[i] + f32(1 - CENTERED_DECAY) * (g - means[i])
        square = squares[i] + f32(1 - CENTERED_DECAY) * (g * g - squares[i])
        means[i] = f32(0) if abs(mean) < _TINY else mean
        squares[i] = f32(0) if square < _TINY else square
        weights[i] -= f32(rate) * g / np.sqrt(abs(square - mean * mean) + f32(epsilon))
