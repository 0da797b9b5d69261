"""Adam and RMSProp on the flat vector.

torch.optim has no TensorFlow-style RMSProp, keeps state that the compiled engine can't share, and
takes over a second to load. Tests hold these steps equal to its.
"""

import math

import torch
from torch import Tensor

from briskrl.core.specs import ADAM_BETAS, CENTERED_DECAY, RMSPROP_DECAY, OptimizerSpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.optimizer_state import Trained, UpdateCounts, first_moments
from briskrl.kernels.optimisers import rectified

_ADAMS = ("adam", "radam")
_DECAYS = dict.fromkeys(_ADAMS, ADAM_BETAS[1]) | {"rmsprop_centered": CENTERED_DECAY}


def stretches(
    architecture: Architecture, trained: Trained, multiples: dict[str, float]
) -> list[tuple[slice, float]]:
    """The fewest stretches of the vector that cover `trained`, with multiples of the rate."""
    merged: list[tuple[slice, float]] = []
    for name, span in {"": slice(0, architecture.spec.free_weights), **architecture.spans}.items():
        if span.start == span.stop or (trained and name not in trained):
            continue
        multiple = multiples.get(name, 1.0)
        if merged and (merged[-1][0].stop, merged[-1][1]) == (span.start, multiple):
            span = slice(merged.pop()[0].start, span.stop)
        merged.append((span, multiple))
    return merged


class FlatOptimizer:
    def __init__(self, spec: OptimizerSpec, architecture: Architecture, weights: Tensor) -> None:
        self.spec = spec
        self._architecture = architecture
        self._weights = weights
        self._root = torch.zeros_like(weights)
        self.gradient = torch.zeros_like(weights)
        self.moments = torch.from_numpy(first_moments(spec, len(weights))).to(weights.device)
        self.updates = UpdateCounts()

    @torch.no_grad()
    def step(self, rate: float, trained: Trained = ()) -> Tensor:
        """Uses up the gradient. Returns its norm before clipping."""
        spec, gradient = self.spec, self.gradient
        norm = gradient.dot(gradient).sqrt()  # it is zero outside `trained`
        if spec.max_grad_norm < math.inf:
            gradient.mul_((spec.max_grad_norm / (norm + 1e-6)).clamp_(max=1.0))
        self.updates[trained] += 1
        epsilon, direction = spec.epsilon, gradient
        if spec.kind == "radam":
            rate, epsilon = rectified(float(rate), float(epsilon), self.updates[trained])
        if spec.kind in _ADAMS:
            # Correcting the two scalars for bias saves a pass over the vector.
            count, direction = self.updates[trained], self.moments[0]
            unbias = math.sqrt(1 - ADAM_BETAS[1] ** count)
            rate, epsilon = rate * unbias / (1 - ADAM_BETAS[0] ** count), epsilon * unbias
        for span, _ in stretches(self._architecture, trained, {}):
            self._update_moments(span, epsilon)
        for span, multiple in stretches(self._architecture, trained, spec.rate_multiples):
            self._weights[span].addcdiv_(direction[span], self._root[span], value=-rate * multiple)
        gradient.zero_()
        return norm

    def _update_moments(self, span: slice, epsilon: float) -> None:
        """Also fills `_root`, by which the step is divided."""
        kind, gradient, root = self.spec.kind, self.gradient[span], self._root[span]
        (means, squares), decay = self.moments[:, span], _DECAYS.get(kind, RMSPROP_DECAY)
        squares.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
        if kind in _ADAMS:
            means.lerp_(gradient, 1 - ADAM_BETAS[0])
        if kind == "rmsprop_tf":
            torch.add(squares, epsilon, out=root).sqrt_()
        elif kind == "rmsprop_centered":
            means.lerp_(gradient, 1 - decay)
            torch.addcmul(squares, means, means, value=-1, out=root).abs_().add_(epsilon).sqrt_()
        else:
            # On a CPU, `sqrt` is ten times slower on the zeros that dead units leave.
            torch.rsqrt(squares, out=root).reciprocal_().add_(epsilon)
