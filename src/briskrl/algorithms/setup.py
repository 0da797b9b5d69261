"""What a learner is made from."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from briskrl.algorithms.lagrange import Multipliers
from briskrl.algorithms.normalizer import Normalizer
from briskrl.algorithms.settings import Needs, RunShape
from briskrl.core.model import Model
from briskrl.core.protocols import Goals
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import PolicySpec


class Setup:
    """The parts of a run that an algorithm works with.

    Attributes:
        settings: An instance of the algorithm's settings.
        model: The network, with its optimiser.
        horizon: The steps over which schedules run. With a time budget it moves, so read it anew.
        rng: A random generator, which is saved with the run.
        objectives: Those of the algorithm's definition.
    """

    def __init__(
        self,
        *,
        settings: Any,
        objectives: tuple[Any, ...],
        spec: PolicySpec,
        shape: RunShape,
        horizon: int,
        seed: int,
        make_model: Callable[[Scaling], Model],
        goals: Goals | None = None,
        is_pretrained: bool = False,
        reward_scale: float = 1.0,
        cost_limits: Mapping[str, float] | None = None,
    ) -> None:
        self.settings = settings
        self.objectives = objectives
        self.spec = spec
        self.shape = shape
        self.needs: Needs = settings.needs(shape)
        self.horizon = horizon
        self.seed = seed
        self.goals = goals
        self.is_pretrained = is_pretrained
        self.reward_scale = reward_scale
        self.rng = generator(seed, "minibatches")
        self.normalizer = Normalizer(
            spec, Scaling(spec), mutes=settings.mute_slow_pixels, band=settings.observation_band
        )
        is_scaled = getattr(settings, "normalize_values", False)
        self.multipliers = Multipliers(cost_limits, is_scaled) if cost_limits else None
        self._make_model = make_model

    @functools.cached_property
    def model(self) -> Model:
        """Made when it is first asked for, since most actors need none."""
        return self._make_model(self.normalizer.scaling)
