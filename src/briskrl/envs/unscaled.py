"""Takes actions in an environment's own units, for one that was made to take scaled ones."""

import numpy as np
from msgspec.structs import replace

from briskrl.core.arrays import Doubles
from briskrl.core.protocols import Environment
from briskrl.envs.spaces.actions import ActionSpace, axes


def conversion(scaled: ActionSpace) -> tuple[Doubles, Doubles]:
    """The shift and the scale that turn an unscaled action into the same one, scaled."""
    centre, radius, _, _ = np.transpose(axes(scaled))
    own_centre, own_radius, _, _ = np.transpose(axes(replace(scaled, is_scaled=False)))
    span, parts = np.where(radius > 0, radius, 1.0), len(scaled.counts)
    shift, scale = (own_centre - centre) / span, own_radius / span
    return np.r_[np.zeros(parts), shift], np.r_[np.ones(parts), scale]


class Unscaled:
    def __init__(self, env: Environment, scaled: ActionSpace) -> None:
        self._step, (self._shift, self._scale) = env.step, conversion(scaled)
        self.seed, self.reset, self.show, self.close = env.seed, env.reset, env.show, env.close
        self.numbers, self.report, self.call = env.numbers, env.report, env.call
        self.state, self.restore = env.state, env.restore

    def step(self, action: list[float]) -> tuple[float, bool, bool]:
        # An episode is saved as its actions in float32, and must repeat from those.
        return self._step((self._shift + self._scale * action).astype(np.float32).tolist())
