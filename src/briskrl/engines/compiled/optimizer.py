"""The compiled engine's optimiser."""

import math

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.core.specs import OptimizerSpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import descent
from briskrl.engines.optimizer_state import Trained, UpdateCounts, first_moments, stretches

_Views = tuple[Floats, Floats, Floats, Floats, float]  # weights, gradient, means, squares, multiple


class CompiledOptimizer:
    def __init__(self, spec: OptimizerSpec, architecture: Architecture, weights: Floats) -> None:
        self.spec = spec
        self.gradient = np.zeros_like(weights)
        self.moments = first_moments(spec, len(weights))
        self.updates = UpdateCounts()
        self._architecture = architecture
        self._weights = weights
        self._groups: dict[Trained, tuple[list[Floats], list[_Views]]] = {}

    def step(self, rate: float, trained: Trained = ()) -> float:
        """Returns the gradient's norm before clipping."""
        spec, epsilon = self.spec, self.spec.epsilon
        gradients, groups = self._groups.get(trained) or self._group(trained)
        norm = math.hypot(*map(descent.norm, gradients))
        shrink = descent.shrinkage(norm, spec.max_grad_norm)
        count = self.updates[trained] = self.updates[trained] + 1
        for weights, gradient, means, squares, multiple in groups:
            own = rate * multiple
            if spec.kind == "adam":
                descent.adam(weights, gradient, means, squares, shrink, own, epsilon, count)
            elif spec.kind == "rmsprop_centered":
                descent.centered_rmsprop(weights, gradient, means, squares, shrink, own, epsilon)
            else:
                inside, outside = (epsilon, 0.0) if spec.kind == "rmsprop_tf" else (0.0, epsilon)
                descent.rmsprop(weights, gradient, squares, shrink, own, inside, outside)
        return norm

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        if self.spec.rate_multiples.get(head) != multiple:
            self.spec = self.spec.with_multiple(head, multiple)
            self._groups.clear()

    def _group(self, trained: Trained) -> tuple[list[Floats], list[_Views]]:
        means, squares = self.moments
        gradients = [self.gradient[span] for span, _ in stretches(self._architecture, trained, {})]
        views = [
            (self._weights[span], self.gradient[span], means[span], squares[span], multiple)
            for span, multiple in stretches(self._architecture, trained, self.spec.rate_multiples)
        ]
        self._groups[trained] = gradients, views
        return gradients, views
