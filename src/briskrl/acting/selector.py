"""Selects the actions of a rollout, one row at a time."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from briskrl.acting.feedback import has_feedback, write_feedback
from briskrl.core.arrays import Arrays, Floats, Ints
from briskrl.core.distribution import NO_LEGAL_ACTION, Distribution, Exploration, Noise
from briskrl.core.errors import Diverged, EnvFault
from briskrl.core.model import Network
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY, VALUE, PolicySpec
from briskrl.engines.compiled.acting import ActingMLP
from briskrl.engines.compiled.network import CompiledNetwork
from briskrl.engines.inputs import Inputs
from briskrl.envs.vector import place

_ROWS_AT_ONCE = 256  # which keeps a layer's outputs in the cache
_ALIKE = Exploration()
_HOLDING = 0.5  # the share of the schedules over which holds shorten to one step


class WideNetwork:
    """It takes the quickest route, on which a row's rounding may depend on the batch."""

    def __init__(self, network: Network, has_value: bool = False) -> None:
        self._has_value = has_value
        self.weights, self.features, self.head = network.weights, network.features, network.head

    def forward(
        self, inputs: Floats, outputs: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            features = self.features(inputs[rows], memory[rows], next_memory[rows])
            if self._has_value:
                value[rows] = self.head(VALUE, features)[:, 0]
            own = self.head(POLICY, features)
            outputs[rows, : own.shape[1]] = own
            outputs[rows, own.shape[1] :] = self.weights[: outputs.shape[1] - own.shape[1]]


class ActionSelector:
    """Serves rollouts of one shape. `names` has one for each column, for messages."""

    def __init__(
        self,
        spec: PolicySpec,
        network: Network,
        length: int,
        width: int,
        names: Sequence[object] = (),
        exploration: Exploration = _ALIKE,
        hidden_rewards: float = 0.0,
    ) -> None:
        """A policy with feedback is not shown its rewards in that share of the episodes."""
        self.spec, self.length, self.width = spec, length, width
        self.scaling = Scaling(spec)
        self.parameters: Arrays = {"weights": network.weights, "scaling": self.scaling.vector}
        distribution: Distribution = spec.distribution
        self._distribution = distribution
        if distribution.has_epsilon:
            self.parameters["epsilon"] = np.zeros(1)
        self._powers, self._hold = np.array(exploration.powers), exploration.hold
        self._longest_hold = exploration.longest_hold
        self.network = network
        self._inputs = Inputs(spec, self.scaling)
        self._names = names or range(width)
        self._cells = np.arange((length + 1) * width).reshape(-1, width)
        self._noise = Noise(np.zeros((length + 1, width, spec.actions.size)), np.zeros(width))
        # Outputs that are as many as a rollout stores go straight into it.
        is_direct = distribution.outputs == distribution.stored
        self._outputs = None if is_direct else np.zeros((width, distribution.outputs), np.float32)
        self.final_memory = np.zeros((width, 2 * spec.memory), np.float32)  # after the last row
        # For each cell, whether an episode that began a step ago is to see its rewards.
        self.shows_reward = np.ones((length + 1, width), bool) if has_feedback(spec) else None
        self._hidden_rewards = hidden_rewards
        is_plain = len(spec.parts) == 1 and not spec.input_columns
        can_fuse = is_plain and isinstance(network, CompiledNetwork) and network.is_mlp
        self._fused = getattr(distribution, "sample_rows", None) if can_fuse else None
        # An actor fills the same few rollouts, again and again.
        self._generators: dict[Rollout, Iterator[tuple[int, int]]] = {}
        self._scratch: dict[int, Rollout] = {}  # of one row, by width

    def adopt(self, parameters: Arrays) -> None:
        for name, mine in self.parameters.items():
            mine[:] = parameters[name]
        if self._distribution.has_epsilon:
            self._noise.epsilon[:] = self.parameters["epsilon"] ** self._powers

    def draw_noise(self, columns: slice, rng: np.random.Generator, progress: float = 1.0) -> None:
        """For a whole rollout of one environment's columns, so that it depends on no other's.

        Noise that changes at every step cancels out, and goes nowhere (Dabney et al. 2020). Holds
        of up to `longest_hold` shorten with `progress` through the schedules, so that the policy
        ends up trained as it is played.
        """
        own = self._noise.draws[:, columns]
        holds: Ints | int | None = None if self._hold == 1 else self._hold
        if self._longest_hold > 1 and holds is None and progress < _HOLDING:
            # Half are shorter, down to its square root.
            powers = np.minimum(rng.uniform(0.5, 1.5, own.shape[1]), 1)
            holds = (self._longest_hold ** (powers * (1 - progress / _HOLDING))).round().astype(int)
        draw = rng.standard_normal if self._distribution.draws == "normal" else rng.random
        draws = draw(own.shape)
        if holds is not None:
            draws = draws[np.arange(len(own))[:, None] // holds, np.arange(own.shape[1])]
        own[:] = draws
        if self.shows_reward is not None and self._hidden_rewards:
            self.shows_reward[:, columns] = rng.random(own.shape[:2]) >= self._hidden_rewards

    def select(self, rollout: Rollout, t: int, greedy: bool = False) -> None:
        """Leaves the value in the network's own units."""
        status, column = self._select(rollout, t, greedy)
        if status:
            self.fail(rollout, t, status, column)

    def select_cells(
        self, rollout: Rollout, rows: Ints, columns: Ints, greedy: bool
    ) -> tuple[Floats, Floats]:
        """For columns that stand at different rows. Returns their actions, and their next memory.

        It leaves the values in units of reward.
        """
        cells, now = rows * rollout.width + columns, self._one_row(len(rows))
        rollout.mask_padding(cells)
        now.mask[0], now.last[0] = rollout.by_cell.mask[cells], rollout.last.take(cells)
        outputs = now.head[0] if self._outputs is None else self._outputs[: len(rows)]
        memory = rollout.memory[rows, columns] if self.spec.memory else now.memory[0]
        inputs = self._inputs_of(rollout, cells)
        self.network.forward(inputs, outputs, now.value[0], memory, now.memory[0])
        draws = self._noise.draws.reshape(self._cells.size, -1).take(cells, axis=0)
        noise = Noise(draws[None], self._noise.epsilon[columns])
        status, k = self._distribution.sample(outputs, now, 0, noise, greedy)
        if status:
            self.fail(rollout, int(rows[k]), status, int(columns[k]))
        (mean, deviation), taken = self.scaling.value.tolist(), rollout.by_cell
        taken.action[cells], taken.head[cells] = now.action[0], now.head[0]
        taken.log_prob[cells] = now.log_prob[0]
        rollout.value.put(cells, now.value[0] * deviation + mean)
        return now.action[0], now.memory[0]

    def _one_row(self, width: int) -> Rollout:
        """They are all views of the widest."""
        if not self._scratch:
            self._scratch[self.width] = Rollout.empty(self.spec, 0, self.width)
        if width not in self._scratch:
            widest = self._scratch[self.width].arrays
            views = {name: array[:, :width] for name, array in widest.items()}
            self._scratch[width] = Rollout(self.spec, views)
        return self._scratch[width]

    def rows(self, rollout: Rollout, greedy: bool | None) -> Iterator[tuple[int, int]]:
        """Selects one more row each time. A status other than 0 is for `fail`, with its column.

        For a small MLP, the distribution may have one generator kernel that does all of this. It
        goes round the rollout for ever, so it serves only training, where `greedy` is None.
        """
        if self._fused is None or greedy is not None:
            return (self._select(rollout, t, bool(greedy)) for t in range(rollout.length + 1))
        if rollout not in self._generators:
            self._generators[rollout] = self._fused(self._acting_mlp(rollout), rollout, self._noise)
        return itertools.islice(self._generators[rollout], rollout.length + 1)

    def unscale_values(self, rollout: Rollout) -> None:
        """`rows` leaves them in the network's own units."""
        mean, deviation = self.scaling.value.tolist()
        if (mean, deviation) != (0, 1) and self.spec.actors_record_values:
            rollout.value *= deviation
            rollout.value += mean

    def _place(self, rollout: Rollout, t: int, column: int) -> str:
        return place(self._names[column], rollout.episode_step[t, column])

    def _acting_mlp(self, rollout: Rollout) -> ActingMLP:
        network = self.network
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
            activations=network.buffer(rollout.width),
        )

    def fail(self, rollout: Rollout, t: int, status: int, column: int) -> NoReturn:
        where = self._place(rollout, t, column)
        if status == NO_LEGAL_ACTION:
            raise EnvFault(f"{where}: the action mask allows no action, but the episode goes on.")
        self.require_finite(rollout, t + 1)
        raise Diverged(
            f"{where}: the policy's output is not finite. Try a lower learning_rate, or "
            "normalize_observations=true."
        )

    def _select(self, r: Rollout, t: int, greedy: bool) -> tuple[int, int]:
        if self.spec.sets:
            r.mask_padding(self._cells[t])
        inputs = self._inputs_of(r, self._cells[t])
        memory = next_memory = self.final_memory
        if self.spec.memory:
            memory, next_memory = r.memory[t], r.memory[t + 1] if t < r.length else next_memory
        outputs = r.head[t] if self._outputs is None else self._outputs
        self.network.forward(inputs, outputs, r.value[t], memory, next_memory)
        return self._distribution.sample(outputs, r, t, self._noise, greedy)

    def _inputs_of(self, rollout: Rollout, cells: Ints) -> Floats:
        if self.shows_reward is not None:
            write_feedback(rollout, cells, self.shows_reward)
        return self._inputs(rollout, cells)

    def require_finite(self, rollout: Rollout, rows: int | None = None) -> None:
        """An infinity gets past `select`, which clips it, but it would ruin the normaliser."""
        for stored in rollout.observations:
            seen = stored[rollout.history :][:rows]
            if seen.dtype.kind == "f" and np.count_nonzero(np.isfinite(seen)) < seen.size:
                t, b, index = np.argwhere(~np.isfinite(seen))[0].tolist()
                what = f"element {index} of the observation is {seen[t, b, index]}."
                raise EnvFault(f"{self._place(rollout, t, b)}: {what}")
