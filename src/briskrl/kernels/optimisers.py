"""Optimiser steps on flat vectors. They have one signature, so that a pointer can name any."""

import math
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.core.specs import ADAM_BETAS, CENTERED_DECAY, RMSPROP_DECAY
from briskrl.kernels.jit import kernel

f32 = np.float32
# The moments of a dead unit decay into denormal numbers, which some processors are slow on.
_TINY = f32(1e-30)
_DWARFING = 1e12


class Step(NamedTuple):
    shrink: float  # the factor that gradient clipping asks for
    rate: float
    epsilon: float
    number: int  # from 1


@kernel
def adam(weights: Floats, gradient: Floats, means: Floats, squares: Floats, step: Step) -> None:
    (beta1, beta2), shrink, epsilon = ADAM_BETAS, f32(step.shrink), f32(step.epsilon)
    size = f32(step.rate / (1 - beta1**step.number))
    unbias = f32(1 / math.sqrt(1 - beta2**step.number))
    for i in range(len(weights)):
        g = gradient[i] * shrink
        mean = means[i] + f32(1 - beta1) * (g - means[i])
        square = f32(beta2) * squares[i] + f32(1 - beta2) * g * g
        means[i] = f32(0) if abs(mean) < _TINY else mean
        squares[i] = f32(0) if square < _TINY else square
        weights[i] -= size * mean / (np.sqrt(square) * unbias + epsilon)


@kernel
def rectified(rate: float, epsilon: float, number: int) -> tuple[float, float]:
    """The rate and the epsilon with which Adam makes RAdam's step of that number.

    RAdam (Liu et al. 2020) lowers the rate while the squares are uncertain. At first it ignores
    them, as Adam does when its epsilon dwarfs them.
    """
    decay = ADAM_BETAS[1] ** number
    most = 2 / (1 - ADAM_BETAS[1]) - 1
    length = most - 2 * number * decay / (1 - decay)
    if length <= 5:
        return rate * _DWARFING, _DWARFING
    ratio = (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)
    return rate * math.sqrt(ratio), epsilon


@kernel
def radam(weights: Floats, gradient: Floats, means: Floats, squares: Floats, step: Step) -> None:
    rate, epsilon = rectified(step.rate, step.epsilon, step.number)
    adam(weights, gradient, means, squares, Step(step.shrink, rate, epsilon, step.number))


@kernel
def _rmsprop(
    weights: Floats, gradient: Floats, squares: Floats, step: Step, inside: float, outside: float
) -> None:
    """TensorFlow adds its epsilon `inside` the square root, and PyTorch `outside`."""
    shrink, rate = f32(step.shrink), f32(step.rate)
    for i in range(len(weights)):
        g = gradient[i] * shrink
        square = f32(RMSPROP_DECAY) * squares[i] + f32(1 - RMSPROP_DECAY) * g * g
        squares[i] = f32(0) if square < _TINY else square
        weights[i] -= rate * g / (np.sqrt(square + f32(inside)) + f32(outside))


@kernel
def rmsprop(weights: Floats, gradient: Floats, _: Floats, squares: Floats, step: Step) -> None:
    _rmsprop(weights, gradient, squares, step, 0.0, step.epsilon)


@kernel
def rmsprop_tf(weights: Floats, gradient: Floats, _: Floats, squares: Floats, step: Step) -> None:
    _rmsprop(weights, gradient, squares, step, step.epsilon, 0.0)


@kernel
def rmsprop_centered(
    weights: Floats, gradient: Floats, means: Floats, squares: Floats, step: Step
) -> None:
    """Graves 2013, as in Mnih et al. 2015: divides by the deviation, with epsilon in the root."""
    shrink, rate, epsilon = f32(step.shrink), f32(step.rate), f32(step.epsilon)
    for i in range(len(weights)):
        g = gradient[i] * shrink
        mean = means[i] + f32(1 - CENTERED_DECAY) * (g - means[i])
        square = squares[i] + f32(1 - CENTERED_DECAY) * (g * g - squares[i])
        means[i] = f32(0) if abs(mean) < _TINY else mean
        squares[i] = f32(0) if square < _TINY else square
        weights[i] -= rate * g / np.sqrt(abs(square - mean * mean) + epsilon)
