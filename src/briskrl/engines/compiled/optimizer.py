"""The compiled engine's optimiser."""

import functools
import math

import numpy as np

from briskrl.core.arrays import Floats
from briskrl.core.specs import OptimizerSpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import descent
from briskrl.engines.compiled.helpers import LEAST_WEIGHTS, Helpers
from briskrl.engines.optimizer_state import (
    ADAMS,
    Trained,
    UpdateCounts,
    as_adam,
    first_moments,
    stretches,
)

_Views = tuple[Floats, Floats, Floats, Floats, float]  # weights, gradient, means, squares, multiple


class CompiledOptimizer:
    def __init__(
        self, spec: OptimizerSpec, architecture: Architecture, weights: Floats, helpers: Helpers
    ) -> None:
        self.spec = spec
        self._helpers = helpers
        self.gradient = np.zeros_like(weights)
        self.moments = first_moments(spec, len(weights))
        self.updates = UpdateCounts()
        self._architecture = architecture
        self._weights = weights
        self._groups: dict[Trained, tuple[list[Floats], list[_Views]]] = {}

    def step(self, rate: float, trained: Trained = ()) -> float:
        """Returns the gradient's norm before clipping."""
        gradients, groups = self._groups.get(trained) or self._group(trained)
        norm = math.hypot(*map(descent.norm, gradients))
        shrink = descent.shrinkage(norm, self.spec.max_grad_norm)
        count = self.updates[trained] = self.updates[trained] + 1
        for views in groups:
            if self._helpers.threads > 1 and len(views[0]) >= 2 * LEAST_WEIGHTS:
                work = functools.partial(self._descend_part, views, shrink, rate, count)
                self._helpers.share_out(work, len(views[0]), LEAST_WEIGHTS)
            else:
                self._descend(views, shrink, rate, count)
        return norm

    def _descend_part(
        self, views: _Views, shrink: float, rate: float, count: int, thread: int, part: slice
    ) -> None:
        weights, gradient, means, squares, multiple = views
        own = weights[part], gradient[part], means[part], squares[part], multiple
        self._descend(own, shrink, rate, count)

    def _descend(self, views: _Views, shrink: float, rate: float, count: int) -> None:
        weights, gradient, means, squares, multiple = views
        kind, epsilon, rate = self.spec.kind, self.spec.epsilon, rate * multiple
        if kind in ADAMS:
            rate, epsilon = as_adam(self.spec, rate, count)
            descent.adam(weights, gradient, means, squares, shrink, rate, epsilon, count)
        elif kind == "rmsprop_centered":
            descent.centered_rmsprop(weights, gradient, means, squares, shrink, rate, epsilon)
        else:
            inside, outside = (epsilon, 0.0) if kind == "rmsprop_tf" else (0.0, epsilon)
            descent.rmsprop(weights, gradient, squares, shrink, rate, inside, outside)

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
