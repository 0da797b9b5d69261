"""Adam and RMSProp on the flat vector.

torch.optim has no TensorFlow-style RMSProp, keeps state that the compiled engine can't share, and
takes over a second to load. Tests hold these steps equal to its.
"""

import math

import torch
from torch import Tensor

from briskrl.core.specs import ADAM_BETAS, CENTERED_DECAY, RMSPROP_DECAY, OptimizerSpec
from briskrl.nets import flat

_DECAYS = {"adam": ADAM_BETAS[1], "rmsprop_centered": CENTERED_DECAY}


class FlatOptimizer:
    def __init__(self, spec: OptimizerSpec, weights: Tensor, value_start: int) -> None:
        self._spec = spec
        self._weights = weights
        self._groups = flat.rate_groups(spec, value_start)
        self._root = torch.zeros_like(weights)
        self.gradient = torch.zeros_like(weights)
        self.moments = torch.from_numpy(flat.first_moments(spec, len(weights))).to(weights.device)
        self.updates = 0

    def step(self, rate: float) -> Tensor:
        """Uses up the gradient. Returns its norm before clipping."""
        spec, gradient, root = self._spec, self.gradient, self._root
        means, squares = self.moments
        norm = gradient.dot(gradient).sqrt()
        if spec.max_grad_norm < math.inf:
            gradient.mul_((spec.max_grad_norm / (norm + 1e-6)).clamp_(max=1.0))
        self.updates += 1

        direction, epsilon = gradient, spec.epsilon
        decay = _DECAYS.get(spec.kind, RMSPROP_DECAY)
        squares.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
        if spec.kind == "adam":
            direction = means.lerp_(gradient, 1 - ADAM_BETAS[0])
            # Correcting the two scalars for bias saves a pass over the vector.
            unbias = math.sqrt(1 - decay**self.updates)
            rate, epsilon = rate * unbias / (1 - ADAM_BETAS[0] ** self.updates), epsilon * unbias
        if spec.kind == "rmsprop_tf":
            torch.add(squares, epsilon, out=root).sqrt_()
        elif spec.kind == "rmsprop_centered":
            means.lerp_(gradient, 1 - decay)
            torch.addcmul(squares, means, means, value=-1, out=root).abs_().add_(epsilon).sqrt_()
        else:
            # On a CPU, `sqrt` is ten times slower on the zeros that dead units leave.
            torch.rsqrt(squares, out=root).reciprocal_().add_(epsilon)
        for part, multiple in self._groups:
            self._weights[part].addcdiv_(direction[part], root[part], value=-rate * multiple)
        gradient.zero_()
        return norm
