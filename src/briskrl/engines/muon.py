"""Muon (Jordan et al. 2024) for the encoder's matrices. Adam steps all the other weights.

A matrix moves along its mean gradient with all singular values made about equal, so what is rare
in the images is learned as fast as what is common. It works on NumPy's arrays and on tensors.
"""

import math
from typing import Any, NamedTuple

from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.layers import Conv, Dense

_POLYNOMIAL = 3.4445, -4.775, 2.0315  # of each Newton-Schulz iteration
_ITERATIONS = 4
_MOST_ROWS = 128  # of a block. The work for each weight grows with them.
_STEP = 0.6  # the root mean square of a step, as a share of the learning rate
_DWARFING = 1e30


class Block(NamedTuple):
    """Some rows of a matrix, as they lie in the flat vector."""

    span: slice
    rows: int


def blocks_of(architecture: Architecture) -> list[Block]:
    blocks = []
    for offset, layer in architecture.placed(ENCODER):
        if isinstance(layer, Conv | Dense):
            total, width = layer.filters if isinstance(layer, Conv) else layer.outputs, layer.inputs
            for first in range(0, total, _MOST_ROWS):
                rows, start = min(total - first, _MOST_ROWS), offset + first * width
                blocks.append(Block(slice(start, start + rows * width), rows))
    return blocks


def whitening(matrix: Any) -> Any:
    """What multiplies it from the left to make its singular values about 1, but for tiny ones.

    The iteration runs on its Gram matrix, which is far smaller than it is.
    """
    (a, b, c), diagonal = _POLYNOMIAL, list(range(len(matrix)))
    gram = matrix @ matrix.T
    square = gram.trace() + 1e-30
    gram /= square
    product = None
    for left in reversed(range(_ITERATIONS)):
        factor = b * gram + c * (gram @ gram)
        factor[diagonal, diagonal] += a
        product = factor / square**0.5 if product is None else factor @ product
        if left:
            gram = factor @ gram @ factor
    return product


def exempt(blocks: list[Block], moments: Any) -> None:
    """Comes before Adam's step, which then keeps their mean gradient but doesn't move them."""
    for block in blocks:
        moments[1, block.span] = _DWARFING


def step(block: Block, weights: Any, moments: Any, rate: float) -> None:
    mean = moments[0, block.span].reshape(block.rows, -1)
    size = rate * _STEP * math.sqrt(max(mean.shape))
    weights[block.span] -= ((size * whitening(mean)) @ mean).reshape(-1)
