"""Selects the actions of a rollout, one row at a time."""

from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from briskrl.core.arrays import Arrays
from briskrl.core.distribution import NO_LEGAL_ACTION, Distribution, Exploration, Noise
from briskrl.core.errors import Diverged, EnvFault, place
from briskrl.core.model import Network
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import PolicySpec
from briskrl.engines.compiled.fused import ActingMLP
from briskrl.engines.compiled.network import CompiledNetwork
from briskrl.engines.inputs import Inputs

_ALIKE = Exploration()
_HOLDING = 0.5  # the share of the schedules over which holds shorten to one step


class ActionSelector:
    """Serves rollouts of one shape. `first` numbers their first environment, for messages."""

    def __init__(
        self,
        spec: PolicySpec,
        network: Network,
        length: int,
        width: int,
        first: int = 0,
        exploration: Exploration = _ALIKE,
    ) -> None:
        self.spec = spec
        self.scaling = Scaling(spec)
        self.parameters: Arrays = {"weights": network.weights, "scaling": self.scaling.vector}
        distribution: Distribution = spec.distribution
        self._distribution = distribution
        if distribution.has_epsilon:
            self.parameters["epsilon"] = np.zeros(1)
        self._powers, self._hold = np.array(exploration.powers), exploration.hold
        self._longest_hold = exploration.longest_hold
        self._network = network
        self._inputs = Inputs(spec, self.scaling)
        self._first = first
        self._cells = np.arange((length + 1) * width).reshape(-1, width)
        self._noise = Noise(np.zeros((length + 1, width, spec.actions.size)), np.zeros(width))
        # Outputs that are as many as a rollout stores go straight into it.
        is_direct = distribution.outputs == distribution.stored
        self._outputs = None if is_direct else np.zeros((width, distribution.outputs), np.float32)
        self.final_memory = np.zeros((width, 2 * spec.memory), np.float32)  # after the last row
        is_plain = len(spec.parts) == 1 and not spec.input_columns
        can_fuse = is_plain and isinstance(network, CompiledNetwork) and network.is_mlp
        self._fused = getattr(distribution, "sample_rows", None) if can_fuse else None
        self._mlps: dict[Rollout, ActingMLP] = {}  # an actor fills the same few, again and again

    def adopt(self, parameters: Arrays) -> None:
        for name, mine in self.parameters.items():
            mine[:] = parameters[name]
        if self._distribution.has_epsilon:
            self._noise.epsilon[:] = self.parameters["epsilon"] ** self._powers

    def draw_noise(self, column: int, rng: np.random.Generator, progress: float = 1.0) -> None:
        """For one environment and a whole rollout, so that it doesn't depend on any other.

        Noise that changes at every step cancels out, and goes nowhere (Dabney et al. 2020). Holds
        of up to `longest_hold` shorten with `progress` through the schedules, so that the policy
        ends up trained as it is played.
        """
        hold = self._hold
        if self._longest_hold > 1 and hold == 1 and progress < _HOLDING:
            power = min(rng.uniform(0.5, 1.5), 1)  # half are shorter, down to its square root
            hold = round(self._longest_hold ** (power * (1 - progress / _HOLDING)))
        draw = rng.standard_normal if self._distribution.draws == "normal" else rng.random
        draws = draw(self._noise.draws.shape[::2])
        held = draws if hold == 1 else draws[np.arange(len(draws)) // hold]
        self._noise.draws[:, column] = held

    def select(self, rollout: Rollout, t: int, greedy: bool = False) -> None:
        """Leaves the value in the network's own units."""
        status, column = self._select(rollout, t, greedy)
        if status:
            self.fail(rollout, t, status, column)

    def rows(self, rollout: Rollout) -> Iterator[tuple[int, int]]:
        """Selects one more row each time. A status other than 0 is for `fail`, with its column.

        For a small MLP, the distribution may have one generator kernel that does all of this.
        """
        if self._fused is None:
            return (self._select(rollout, t, False) for t in range(rollout.length + 1))
        if rollout not in self._mlps:
            self._mlps[rollout] = self._acting_mlp(rollout)
        rows: Iterator[tuple[int, int]] = self._fused(self._mlps[rollout], rollout, self._noise)
        return rows

    def _acting_mlp(self, rollout: Rollout) -> ActingMLP:
        network = self._network
        assert isinstance(network, CompiledNetwork)
        return ActingMLP(
            stored=rollout.observations[0],
            episode_step=rollout.episode_step,
            cells=self._cells,
            scaling=self.scaling.parts[0],
            stack=self.spec.stack,
            differences=self.spec.differences,
            inputs=self._inputs.buffer(rollout.width),
            weights=network.weights,
            policy=network.policy,
            critic=network.critic,
            kept=network.buffer(rollout.width),
        )

    def fail(self, rollout: Rollout, t: int, status: int, column: int) -> NoReturn:
        where = place(self._first + column, rollout.episode_step[t, column])
        if status == NO_LEGAL_ACTION:
            raise EnvFault(f"{where}: the action mask allows no action, but the episode goes on.")
        self.require_finite(rollout, t + 1)
        raise Diverged(
            f"{where}: the policy's output is not finite. Try a lower learning_rate, or "
            "normalize_observations=true."
        )

    def _select(self, r: Rollout, t: int, greedy: bool) -> tuple[int, int]:
        inputs = self._inputs(r, self._cells[t])
        memory = next_memory = self.final_memory
        if self.spec.memory:
            memory, next_memory = r.memory[t], r.memory[t + 1] if t < r.length else next_memory
        outputs = r.head[t] if self._outputs is None else self._outputs
        self._network.forward(inputs, outputs, r.value[t], memory, next_memory)
        return self._distribution.sample(outputs, r, t, self._noise, greedy)

    def require_finite(self, rollout: Rollout, rows: int | None = None) -> None:
        """An infinity gets past `select`, which clips it, but it would ruin the normaliser."""
        for stored in rollout.observations:
            seen = stored[rollout.history :][:rows]
            if seen.dtype.kind == "f" and np.count_nonzero(np.isfinite(seen)) < seen.size:
                t, b, index = np.argwhere(~np.isfinite(seen))[0].tolist()
                what = f"element {index} of the observation is {seen[t, b, index]}."
                raise EnvFault(f"{place(self._first + b, rollout.episode_step[t, b])}: {what}")
