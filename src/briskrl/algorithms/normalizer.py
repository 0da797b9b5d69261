"""Running statistics of observations and returns, from which a policy's scaling is set."""

import numpy as np

from briskrl.core.arrays import Array, Doubles, Ints, State
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.kernels.moments import add_moments

_LIMIT = 10.0  # deviations
_PIXEL_FLOOR = 3.0  # in mean variances of a pixel
_LEAST_RETURN_DEVIATION = 1e-4


class Moments:
    def __init__(self, size: int) -> None:
        self.count = 0
        self._moments: Doubles = np.zeros((2, size))

    @property
    def mean(self) -> Doubles:
        return self._moments[0, :]

    @property
    def variance(self) -> Doubles:
        return self._moments[1, :] / max(self.count, 1)

    def add(self, samples: Array, picks: Ints) -> None:
        add_moments(samples, picks, self.count, self._moments)
        self.count += len(picks)

    def state(self) -> State:
        return {"count": self.count, "moments": self._moments}

    def restore(self, state: State) -> None:
        self.count = int(state["count"])
        self._moments[:] = state["moments"]


class Normalizer:
    def __init__(self, spec: ModelSpec, scaling: Scaling) -> None:
        self.scaling = scaling
        self._parts = spec.parts
        self._is_convolutional = spec.network != "mlp"
        self._observations = [Moments(part.size - part.one_hot) for part in spec.parts]
        self._returns = Moments(1)

    @property
    def needs_observations(self) -> bool:
        return any(len(moments.mean) and not moments.count for moments in self._observations)

    def add_observations(self, rollout: Rollout, cells: Ints) -> None:
        for index, part in enumerate(self._parts):
            moments = self._observations[index]
            stored = rollout.observations[index][rollout.history :]
            moments.add(stored.reshape(-1, part.size), cells)
            variance = moments.variance
            if part.is_image and part.dtype == "uint8" and self._is_convolutional:
                # A rarely lit pixel, as on a ball's path, stands out, but not without bound. One
                # that varies far more than most, as in a score's digits, is turned further down.
                by_channel = variance.reshape(part.shape[0], -1)
                floor = _PIXEL_FLOOR * by_channel.mean(1, keepdims=True)
                variance = ((by_channel + floor) ** 2 / np.where(floor > 0, floor, 1.0)).ravel()
            # What has never varied is left unscaled: it says nothing about its own scale.
            deviation = np.where(variance > 0, np.sqrt(variance), 1.0)
            shift, scale, limit = self.scaling.parts[index][:, : len(variance)]
            shift[:], scale[:], limit[:] = moments.mean, 1 / deviation, _LIMIT

    def add_returns(self, returns: Array, cells: Ints) -> None:
        self._returns.add(returns.reshape(-1, 1), cells)
        deviation = max(np.sqrt(self._returns.variance[0]), _LEAST_RETURN_DEVIATION)
        self.scaling.value[:] = self._returns.mean[0], deviation

    def add_rewards(self, rewards: Array, cells: Ints) -> None:
        """For action values, whose unit is the root mean square of a reward."""
        self._returns.add(rewards.reshape(-1, 1), cells)
        self.scaling.value[1] = np.sqrt(self._returns.variance + self._returns.mean**2)[0] or 1.0

    def state(self) -> State:
        return {
            "scaling": self.scaling.vector,
            "observations": [moments.state() for moments in self._observations],
            "returns": self._returns.state(),
        }

    def restore(self, state: State) -> None:
        self.scaling.vector[:] = state["scaling"]
        for moments, saved in zip(self._observations, state["observations"], strict=True):
            moments.restore(saved)
        self._returns.restore(state["returns"])
