"""Acting: fills in what the policy does about one row of a rollout."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from briskrl.core.arrays import Arrays, Bools, Doubles, Floats, Ints
from briskrl.core.errors import Diverged, RunError, place
from briskrl.core.protocols import Network
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.kernels.acting import decide_rows
from briskrl.kernels.sampling import NO_LEGAL_ACTION, choose
from briskrl.nets.compiled_network import CompiledNetwork
from briskrl.nets.inputs import Inputs


class Exploration(NamedTuple):
    """How a policy of action values makes random moves."""

    powers: Sequence[float] = (1.0,)  # to which each environment raises epsilon
    hold: int = 1  # steps for which a random move is kept up


_PLAIN = Exploration()


def utilities(predicted: Floats, goal: Floats, time_weights: Sequence[float]) -> Floats:
    """Each action's worth. A row of `predicted` is [actions, offsets, measurements]."""
    weights = (np.array(time_weights, np.float32)[:, None] * goal[:, None]).reshape(
        len(goal), -1, 1
    )
    worth: Floats = predicted.reshape(len(goal), -1, weights.shape[1]) @ weights
    return worth[:, :, 0]


class ActionSelector:
    """Serves rollouts of one shape. `first` numbers their first environment, for messages."""

    def __init__(
        self,
        spec: ModelSpec,
        network: Network,
        length: int,
        width: int,
        first: int = 0,
        exploration: Exploration = _PLAIN,
    ) -> None:
        self.spec = spec
        self.scaling = Scaling(spec)
        self.parameters: Arrays = {"weights": network.weights, "scaling": self.scaling.vector}
        self._epsilon = np.zeros(0 if spec.head == "policy" else width)
        if len(self._epsilon):
            self.parameters["epsilon"] = np.zeros(1)
        self._powers, self._hold = np.array(exploration.powers), exploration.hold
        self._network = network
        self._inputs = Inputs(spec, self.scaling)
        self._first = first
        self._choices = np.array(spec.actions.choices, np.int64)
        self._cells = np.arange((length + 1) * width).reshape(-1, width)
        self._noise = np.zeros((length + 1, width, spec.actions.size))
        self._predicted = np.zeros((width, spec.outputs if spec.future else 0), np.float32)
        self.final_memory = np.zeros((width, 2 * spec.memory), np.float32)  # after the last row

    def adopt(self, parameters: Arrays) -> None:
        for name, mine in self.parameters.items():
            mine[:] = parameters[name]
        if len(self._epsilon):
            self._epsilon[:] = self.parameters["epsilon"] ** self._powers

    def draw_noise(self, column: int, rng: np.random.Generator) -> None:
        """Draws one environment's chance for a whole rollout, whatever others share its actor."""
        draw = rng.standard_normal if self.spec.actions.continuous else rng.random
        noise = draw(self._noise.shape[::2])
        self._noise[:, column] = (
            noise if self._hold == 1 else noise[np.arange(len(noise)) // self._hold]
        )

    def decide(self, rollout: Rollout, t: int, greedy: bool = False) -> None:
        """Leaves the value in the network's own units."""
        status, column = self._decide(rollout, t, greedy)
        if status:
            self.fail(rollout, t, status, column)

    def rows(self, rollout: Rollout) -> Iterator[tuple[int, int]]:
        """Decides one more row each time. A status other than 0 is for `fail`, with its column."""
        r, spec, network = rollout, self.spec, self._network
        is_plain = len(spec.parts) == 1 and not spec.future
        if not (isinstance(network, CompiledNetwork) and is_plain) or network.convnet:
            return (self._decide(r, t, False) for t in range(r.length + 1))
        inputs = self._inputs.room(r.width)
        stored, stacking = (r.observations[0], r.episode_step), (spec.stack, spec.differences)
        seen = (*stored, self._cells, self.scaling.parts[0], *stacking, inputs, 0)
        decided = (r.head, r.action, r.log_prob, r.value)
        return decide_rows(seen, network.towers(r.width), False, self._rules(r), decided)

    def fail(self, rollout: Rollout, t: int, status: int, column: int) -> NoReturn:
        where = place(self._first + column, rollout.episode_step[t, column])
        if status == NO_LEGAL_ACTION:
            raise RunError(f"{where}: the action mask allows no action, but the episode goes on.")
        self.require_finite(rollout, t + 1)
        raise Diverged(
            f"{where}: the policy's output is not finite. Try a lower learning_rate, or "
            "normalize_observations=true."
        )

    def _decide(self, r: Rollout, t: int, greedy: bool) -> tuple[int, int]:
        inputs = self._inputs(r, self._cells[t])
        memory = next_memory = self.final_memory
        if self.spec.memory:
            memory, next_memory = r.memory[t], r.memory[t + 1] if t < r.length else next_memory
        if future := self.spec.future:
            self._network.forward(inputs, self._predicted, r.value[t], memory, next_memory)
            r.head[t] = utilities(self._predicted, r.goal[t], future.time_weights)
        else:
            self._network.forward(inputs, r.head[t], r.value[t], memory, next_memory)
        return choose(t, greedy, self._rules(r), r.head, r.action, r.log_prob)

    def _rules(self, rollout: Rollout) -> tuple[Ints, Bools, Bools, Doubles, Doubles]:
        return self._choices, rollout.mask, rollout.last, self._noise, self._epsilon

    def require_finite(self, rollout: Rollout, rows: int | None = None) -> None:
        """An infinity gets past `decide`, which clips it, but it would ruin the normaliser."""
        for stored in rollout.observations:
            seen = stored[rollout.history :][:rows]
            if seen.dtype.kind == "f" and not np.isfinite(seen).all():
                t, b, index = np.argwhere(~np.isfinite(seen))[0].tolist()
                what = f"element {index} of the observation is {seen[t, b, index]}."
                raise RunError(f"{place(self._first + b, rollout.episode_step[t, b])}: {what}")
