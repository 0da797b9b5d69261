"""Selects the actions of a rollout, one row at a time."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numba import types

from briskrl.acting.feedback import has_feedback, write_feedback
from briskrl.core.arrays import Arrays, Floats, Ints
from briskrl.core.distribution import NO_LEGAL_ACTION, Distribution, Drawn, Exploration, Noise
from briskrl.core.errors import Diverged, EnvFault
from briskrl.core.model import Network
from briskrl.core.rollout import Rollout, not_finite
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY, VALUE, PolicySpec
from briskrl.engines.compiled.acting import NO_FAULT, ActingMLP, Bound, Sampling, Stored, run
from briskrl.engines.compiled.network import CompiledNetwork
from briskrl.engines.inputs import Inputs
from briskrl.envs.vector import place
from briskrl.kernels.jit import kernel
from briskrl.kernels.pointers import MATRIX, Packed, call

_ROWS_AT_ONCE = 256  # which keeps a layer's outputs in the cache
_ALIKE = Exploration()
_HOLDING = 0.5  # the share of the schedules over which holds shorten to one step
_SAMPLER = MATRIX, types.int64, types.int64, types.boolean  # before its `Drawn`


@kernel
def sample_row(
    sampler: int, drawn: int, outputs: Floats, t: int, greedy: bool, faults: Ints
) -> int:
    """Returns the column that could not be sampled, or NO_FAULT."""
    call(sampler, (outputs, t, np.int64(0), greedy, drawn))
    for b in range(len(outputs)):
        if faults[b]:
            return b
    return NO_FAULT


class WideNetwork:
    """It takes the quickest route, on which a row's rounding may depend on the batch."""

    def __init__(self, network: Network, has_value: bool = False) -> None:
        self.inner, self._has_value = network, has_value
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
        self._outputs = np.zeros((width, distribution.outputs), np.float32)
        self._scores = getattr(distribution, "scores", None)
        self._faults = np.zeros(width, np.int64)
        self.final_memory = np.zeros((width, 2 * spec.memory), np.float32)  # after the last row
        # For each cell, whether an episode that began a step ago is to see its rewards.
        self.shows_reward = np.ones((length + 1, width), bool) if has_feedback(spec) else None
        self._hidden_rewards = hidden_rewards
        is_plain = len(spec.parts) == 1 and not spec.input_columns
        self._mlp: ActingMLP | None = None
        inner = network.inner if isinstance(network, WideNetwork) else network
        if is_plain and not self._scores and isinstance(inner, CompiledNetwork) and inner.is_mlp:
            heads, is_wide = (inner.policy, inner.critic), inner is not network
            self._mlp = ActingMLP(inner.weights, heads, is_wide, distribution.outputs, width)
        # An actor fills the same few rollouts, again and again, so each is bound to kernels once.
        self._samplings: dict[Rollout, tuple[Sampling, Packed]] = {}
        self._bindings: dict[Rollout, Bound] = {}
        self._scratch: dict[int, Rollout] = {}  # of one row, by width

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its arrays at other addresses."""
        return vars(self) | {"_samplings": {}, "_bindings": {}}

    @property
    def is_one_kernel(self) -> bool:
        return self._mlp is not None

    @property
    def hook(self) -> Ints:
        """If it `is_one_kernel`; see `ActingMLP`."""
        assert self._mlp
        return self._mlp.hook

    def use_threads(self, most: int) -> None:
        """For `play`."""
        if self._mlp:
            self._mlp.use_threads(most)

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
        if (cell := self._selecting(rollout, greedy)((t, t + 1))) != NO_FAULT:
            self.fail(rollout, cell)

    def select_cells(
        self, rollout: Rollout, rows: Ints, columns: Ints, greedy: bool
    ) -> tuple[Floats, Floats]:
        """For columns that stand at different rows. Returns their actions, and their next memory.

        It leaves the values in units of reward.
        """
        cells, now = rows * rollout.width + columns, self._one_row(len(rows))
        rollout.mask_padding(cells)
        now.mask[0], now.last[0] = rollout.by_cell.mask[cells], rollout.last.take(cells)
        outputs = self._outputs[: len(rows)]
        memory = rollout.memory[rows, columns] if self.spec.memory else now.memory[0]
        inputs = self._inputs_of(rollout, cells)
        self.network.forward(inputs, outputs, now.value[0], memory, now.memory[0])
        draws, epsilon = self._scattered_noise
        self._noise.draws.reshape(self._cells.size, -1).take(cells, 0, draws[0, : len(rows)])
        epsilon[: len(rows)] = self._noise.epsilon[columns]
        if (k := self._sample(outputs, now, 0, self._scattered_noise, greedy)) != NO_FAULT:
            self.fail(rollout, int(cells[k]))
        (mean, deviation), taken = self.scaling.value.tolist(), rollout.by_cell
        taken.action[cells], taken.head[cells] = now.action[0], now.head[0]
        taken.log_prob[cells] = now.log_prob[0]
        rollout.value.put(cells, now.value[0] * deviation + mean)
        return now.action[0], now.memory[0]

    @functools.cached_property
    def _scattered_noise(self) -> Noise:
        return Noise(np.zeros_like(self._noise.draws[:1]), np.zeros(self.width))

    def _one_row(self, width: int) -> Rollout:
        """They are all views of the widest."""
        if not self._scratch:
            self._scratch[self.width] = Rollout.empty(self.spec, 0, self.width)
        if width not in self._scratch:
            widest = self._scratch[self.width].arrays
            views = {name: array[:, :width] for name, array in widest.items()}
            self._scratch[width] = Rollout(self.spec, views)
        return self._scratch[width]

    def rows(self, rollout: Rollout, greedy: bool | None) -> Iterator[int]:
        """Selects one more row each time. A result other than NO_FAULT is for `fail`.

        `greedy` is None for training, which alone is sure to get values.
        """
        return map(self._selecting(rollout, greedy), self._spans)

    @functools.cached_property
    def _spans(self) -> list[tuple[int, int]]:
        return [(t, t + 1) for t in range(self.length + 1)]

    def play(self, rollout: Rollout, step: int, env: int) -> int:
        """All `rows`, with the steps between them, if it `is_one_kernel`. See `Playable`."""
        assert self._mlp
        return self._mlp.play(self._bound(self._mlp, rollout, True), self.length + 1, step, env)

    def _selecting(self, rollout: Rollout, greedy: bool | None) -> Callable[[tuple[int, int]], int]:
        is_greedy = bool(greedy)
        if not self._mlp:
            return lambda rows: self._select(rollout, rows[0], is_greedy)
        address = self._bound(self._mlp, rollout, has_values=greedy is None)
        return lambda rows: run(address, rows, is_greedy, 0, 0, 0)

    def unscale_values(self, rollout: Rollout) -> None:
        """`rows` leaves them in the network's own units."""
        mean, deviation = self.scaling.value.tolist()
        if (mean, deviation) != (0, 1) and self.spec.actors_record_values:
            rollout.value *= deviation
            rollout.value += mean

    def _place(self, rollout: Rollout, t: int, column: int) -> str:
        return place(self._names[column], rollout.episode_step[t, column])

    def _bound(self, acting: ActingMLP, r: Rollout, has_values: bool) -> int:
        if r not in self._bindings:
            stored, sampling = Stored.of(r, self.spec, self.scaling), self._sampling(r, self._noise)
            self._bindings[r] = acting.bind(stored, sampling, r.value if has_values else None)
        return self._bindings[r].address

    def _sampling(self, r: Rollout, noise: Noise) -> Sampling:
        if r not in self._samplings:
            choices = np.array(self.spec.actions.choices, np.int64)
            deviation = float(getattr(self._distribution, "deviation", 0))
            filled = r.mask, r.last, r.head, r.action, r.log_prob
            drawn = Packed(Drawn(*filled, *noise, choices, deviation, self._faults))
            sampler = drawn.taken_by(self._distribution.sampler, _SAMPLER)
            self._samplings[r] = Sampling(sampler, drawn.address, self._faults), drawn
        return self._samplings[r][0]

    def _sample(self, outputs: Floats, r: Rollout, t: int, noise: Noise, greedy: bool) -> int:
        sampler, drawn, faults = self._sampling(r, noise)
        scores = self._scores(outputs, r, t) if self._scores else outputs
        return sample_row(sampler, drawn, scores, t, greedy, faults)

    def fail(self, rollout: Rollout, cell: int) -> NoReturn:
        t, column = divmod(cell, rollout.width)
        # Scattered cells are sampled side by side, so there its fault may be in another place.
        status = self._faults[column] or self._faults[self._faults.nonzero()[0][0]]
        where, self._faults[:] = self._place(rollout, t, column), 0
        if status == NO_LEGAL_ACTION:
            raise EnvFault(f"{where}: the action mask allows no action, but the episode goes on.")
        self.require_finite(rollout, t + 1)
        raise Diverged(
            f"{where}: the policy's output is not finite. Try a lower learning_rate, or "
            "normalize_observations=true."
        )

    def _select(self, r: Rollout, t: int, greedy: bool) -> int:
        if self.spec.sets:
            r.mask_padding(self._cells[t])
        inputs = self._inputs_of(r, self._cells[t])
        memory = next_memory = self.final_memory
        if self.spec.memory:
            memory, next_memory = r.memory[t], r.memory[t + 1] if t < r.length else next_memory
        self.network.forward(inputs, self._outputs, r.value[t], memory, next_memory)
        column = self._sample(self._outputs, r, t, self._noise, greedy)
        return column if column == NO_FAULT else t * r.width + column

    def _inputs_of(self, rollout: Rollout, cells: Ints) -> Floats:
        if self.shows_reward is not None:
            write_feedback(rollout, cells, self.shows_reward)
        return self._inputs(rollout, cells)

    def require_finite(self, rollout: Rollout, rows: int | None = None) -> None:
        """An infinity gets past `select`, which clips it, but it would ruin the normaliser."""
        if fault := not_finite(rollout, rows):
            raise EnvFault(f"{self._place(rollout, *fault[:2])}: {fault[2]}")
