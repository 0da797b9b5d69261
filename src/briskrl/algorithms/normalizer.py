"""Running statistics of observations and returns, from which a policy's scaling is set."""

import numpy as np

from briskrl.algorithms.outliers import RewardOutliers, add_clipped_moments, first_fences
from briskrl.core.arrays import Array, Bools, Doubles, Ints, State
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import COSTS, CRITIC_INPUTS, ModelSpec
from briskrl.kernels.moments import add_changes, add_moments

_LIMIT = 10.0  # deviations
_PIXEL_FLOOR = 3.0  # in mean variances of a pixel
_SLOW = 1 / 3  # a pixel's mean square change in a step, over its variance
_MOST_ROWS = 8192  # of a set, that are looked at in one rollout
_QUIETEST = 0.03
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


class ClippedMoments(Moments):
    """Outliers count as the nearest value that is trusted."""

    _fences: Doubles | None = None

    def add(self, samples: Array, picks: Ints) -> None:
        if self._fences is None:
            self._fences = first_fences(samples[picks, : len(self.mean)])
        add_clipped_moments(samples, picks, self.count, self._moments, self._fences)
        self.count += len(picks)

    def state(self) -> State:
        return super().state() | ({} if self._fences is None else {"fences": self._fences})

    def restore(self, state: State) -> None:
        super().restore(state)
        self._fences = None
        if "fences" in state:
            self._fences = np.array(state["fences"], np.float64).reshape(3, len(self.mean))


def pixel_variance(variance: Doubles, change: Doubles | None) -> Doubles:
    """What to scale [channels, pixels] by. `change` is their mean square change in a step."""
    # The floor limits how much a rarely lit pixel, as on a ball's path, is amplified.
    floor = _PIXEL_FLOOR * variance.mean(1, keepdims=True)
    if change is None:
        # One that varies far more than most, as in a score's digits, is turned further down.
        steep: Doubles = (variance + floor) ** 2 / np.where(floor > 0, floor, 1.0)
        return steep
    # A score's digits vary as much as a paddle does, but change far less often. They are turned
    # down, or each new score would look like a new game. +1 keeps a constant pixel's ratio finite.
    volume = ((change + 1) / (variance + 1) / _SLOW).clip(_QUIETEST, 1)
    muted: Doubles = (variance + floor) / volume**2
    return muted


def channel_moments(mean: Doubles, variance: Doubles, are_codes: bool) -> tuple[Doubles, Doubles]:
    """Of [channels, cells], for a grid, in which a pattern must look the same in every cell.

    Codes and flags keep their zeros, and are divided by their usual size where they are not 0.
    """
    centre = mean.mean(1, keepdims=True)
    spread = (variance + (mean - centre) ** 2).mean(1, keepdims=True)
    if are_codes:
        centre, spread = 0 * centre, ((spread + centre**2) / np.where(centre, centre, 1)) ** 2
    return centre.repeat(mean.shape[1]), spread.repeat(mean.shape[1])


def _fit(scaling: Doubles, mean: Doubles, variance: Doubles, band: float) -> None:
    # What has never varied is left unscaled: it says nothing about its own scale.
    deviation = np.where(variance > 0, np.sqrt(variance), 1.0)
    kept = deviation.clip(1 / band, band)
    scaling[:, : len(variance)] = mean, kept / deviation, _LIMIT * kept


class Normalizer:
    def __init__(
        self, spec: ModelSpec, scaling: Scaling, mutes: bool = False, band: float = 1.0
    ) -> None:
        self.scaling, self._band = scaling, band
        self._parts = spec.parts
        self._is_grid = spec.network == "grid"
        self._are_pixels = [
            part.is_image and part.dtype == "uint8" and spec.network not in ("mlp", "grid")
            for part in spec.parts
        ]
        self._changes = [
            np.zeros(part.size * (mutes and are_pixels))
            for part, are_pixels in zip(spec.parts, self._are_pixels, strict=True)
        ]
        self._observations = [
            (Moments if part.dtype == "uint8" else ClippedMoments)(part.size - part.one_hot)
            for part in spec.parts
        ]
        self._critic_inputs = ClippedMoments(spec.column_size(CRITIC_INPUTS))
        self._sets = spec.sets.each if spec.sets else ()
        self._rows = [ClippedMoments(each.columns) for each in self._sets]
        self._returns, self._cost_returns = Moments(1), Moments(spec.column_size(COSTS))
        self.cost_scaling = np.repeat([[0.0], [1.0]], spec.column_size(COSTS), 1)  # as for values
        self.reward_outliers = RewardOutliers()
        # A policy that is trained already must go on seeing, and meaning, what it did.
        self.keeps_inputs = self.keeps_values = False

    @property
    def needs_observations(self) -> bool:
        is_unseen = any(len(moments.mean) and not moments.count for moments in self._observations)
        return is_unseen and not self.keeps_inputs

    @property
    def needs_returns(self) -> bool:
        return not (self._returns.count or self.keeps_values)

    @property
    def has_cost_units(self) -> Bools:
        has: Bools = (self._cost_returns.variance > 0) | (self._cost_returns.mean != 0)
        return has

    def add_observations(self, rollout: Rollout, cells: Ints) -> None:
        for index, part in enumerate(() if self.keeps_inputs else self._parts):
            moments, changes = self._observations[index], self._changes[index]
            stored = rollout.observations[index][rollout.history :].reshape(-1, part.size)
            moments.add(stored, cells)
            mean, variance, change = moments.mean, moments.variance, None
            if self._is_grid and part.is_image:
                mean, variance = (each.reshape(part.shape[0], -1) for each in (mean, variance))
                mean, variance = channel_moments(mean, variance, part.dtype == "uint8")
            if len(changes):
                add_changes(stored, cells, rollout.width, changes)
                change = changes.reshape(part.shape[0], -1) / moments.count
            if self._are_pixels[index]:
                variance = pixel_variance(variance.reshape(part.shape[0], -1), change).ravel()
            _fit(self.scaling.parts[index], mean, variance, 1.0 if part.is_image else self._band)
        for each, moments in zip(() if self.keeps_inputs else self._sets, self._rows, strict=False):
            vectors = rollout.observations[0].reshape(-1, self._parts[0].size)
            rows = vectors[cells[:: -(-len(cells) * each.rows // _MOST_ROWS)], each.span]
            rows = rows.reshape(-1, each.columns)
            if len(real := np.flatnonzero(rows.any(1))):
                moments.add(rows, real)
            mean, variance = (np.tile(x, each.rows) for x in (moments.mean, moments.variance))
            _fit(self.scaling.parts[0][:, each.span], mean, variance, self._band)
        moments = self._critic_inputs
        is_inherited = not moments.count and np.isfinite(self.scaling.critic[2]).any()
        if self.scaling.critic.size and not is_inherited:
            moments.add(rollout.columns[CRITIC_INPUTS].reshape(-1, len(moments.mean)), cells)
            _fit(self.scaling.critic, moments.mean, moments.variance, self._band)

    def add_costs(self, values: Array, cells: Ints, is_centred: bool) -> None:
        """Their returns or, for action values, the costs of single steps."""
        moments = self._cost_returns
        moments.add(values.reshape(-1, values.shape[-1]), cells)
        mean = moments.mean * is_centred
        deviation = np.sqrt(moments.variance + (moments.mean - mean) ** 2)
        self.cost_scaling[:] = mean, np.where(deviation > 0, deviation, 1.0)

    def add_returns(self, returns: Array, cells: Ints) -> None:
        self._returns.add(returns.reshape(-1, 1), cells)
        deviation = max(np.sqrt(self._returns.variance[0]), _LEAST_RETURN_DEVIATION)
        self.scaling.value[:] = self._returns.mean[0], deviation

    def add_rewards(self, rewards: Array, cells: Ints) -> None:
        """For action values, whose unit is the root mean square of a reward."""
        if self.keeps_values:
            return
        self._returns.add(rewards.reshape(-1, 1), cells)
        self.scaling.value[1] = np.sqrt(self._returns.variance + self._returns.mean**2)[0] or 1.0

    def fix_unit(self, unit: float) -> None:
        """Of action values, for a network whose outputs must keep their meaning."""
        self.scaling.value[1], self.keeps_values = unit, True

    def state(self) -> State:
        return {
            "scaling": self.scaling.vector,
            "observations": [moments.state() for moments in self._observations],
            "changes": self._changes,
            "returns": self._returns.state(),
            "rows": [moments.state() for moments in self._rows],
            "critic_inputs": self._critic_inputs.state(),
            "costs": self._cost_returns.state() | {"scaling": self.cost_scaling},
            "reward_outliers": self.reward_outliers.state(),
            "keeps": [self.keeps_inputs, self.keeps_values],
        }

    def restore(self, state: State) -> None:
        self.scaling.vector[:] = state["scaling"]
        for moments, saved in zip(self._observations, state["observations"], strict=True):
            moments.restore(saved)
        for changes, saved in zip(self._changes, state.get("changes", ()), strict=False):
            if len(changes) and len(saved):
                changes[:] = saved
        self._returns.restore(state["returns"])
        for moments, saved in zip(self._rows, state.get("rows", ()), strict=True):
            moments.restore(saved)
        if self.scaling.critic.size:
            self._critic_inputs.restore(state["critic_inputs"])
        if self.cost_scaling.size:
            self._cost_returns.restore(state["costs"])
            self.cost_scaling[:] = state["costs"]["scaling"]
        if "reward_outliers" in state:
            self.reward_outliers.restore(state["reward_outliers"])
        else:  # an older run's rewards were about as large as its unit of value
            self.reward_outliers.largest = float(self.scaling.value[1])
        self.keeps_inputs, self.keeps_values = map(bool, state.get("keeps", (False, False)))
