"""Acting: fills in what the policy does about one row of a rollout."""

import numpy as np

from briskrl.core.arrays import Arrays
from briskrl.core.errors import RunError
from briskrl.core.protocols import Network
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec
from briskrl.kernels.sampling import NO_LEGAL_ACTION, choose_continuous, choose_discrete
from briskrl.nets.inputs import Inputs


class Decider:
    """Serves rollouts of one shape. `first` numbers their first environment, for messages."""

    def __init__(
        self, spec: ModelSpec, network: Network, length: int, width: int, first: int = 0
    ) -> None:
        self.spec = spec
        self.scaling = Scaling(spec)
        self.parameters: Arrays = {"weights": network.weights, "scaling": self.scaling.vector}
        self._network = network
        self._inputs = Inputs(spec, self.scaling)
        self._first = first
        self._choices = np.array(spec.actions.choices, np.int64)
        self._cells = list(np.arange((length + 1) * width).reshape(-1, width))
        self._noise = np.zeros((length + 1, width, spec.actions.size))
        self.final_memory = np.zeros((width, 2 * spec.memory), np.float32)  # after the last row

    def adopt(self, parameters: Arrays) -> None:
        for name, mine in self.parameters.items():
            mine[:] = parameters[name]

    def draw_noise(self, column: int, source: np.random.Generator) -> None:
        """Draws one environment's chance for a whole rollout, whatever others share its actor."""
        draw = source.standard_normal if self.spec.actions.continuous else source.random
        self._noise[:, column] = draw(self._noise[:, column].shape)

    def decide(self, rollout: Rollout, t: int, greedy: bool = False) -> None:
        """Leaves the value in the network's own units."""
        r = rollout
        inputs = self._inputs(r, self._cells[t])
        memory = next_memory = self.final_memory
        if self.spec.memory:
            memory, next_memory = r.memory[t], r.memory[t + 1] if t < r.length else next_memory
        self._network.forward(inputs, r.head[t], r.value[t], memory, next_memory)
        if self.spec.actions.continuous:
            status, b = choose_continuous(t, self._noise, greedy, r.head, r.action, r.log_prob)
        else:
            status, b = choose_discrete(
                t, self._choices, r.mask, r.last, self._noise, greedy, r.head, r.action, r.log_prob
            )
        if status == NO_LEGAL_ACTION:
            raise self._fault(r, t, b, "the action mask allows no action, but the episode goes on.")
        if status:
            self.require_finite(r, t + 1)
            advice = "Try a lower learning_rate, or normalize_observations=true."
            raise self._fault(r, t, b, f"the policy's output is not finite. {advice}")

    def require_finite(self, rollout: Rollout, rows: int | None = None) -> None:
        """An infinity gets past `decide`, which clips it, but it would ruin the normaliser."""
        for stored in rollout.observations:
            seen = stored[rollout.history :][:rows]
            if seen.dtype.kind == "f" and not np.isfinite(seen).all():
                t, b, index = np.argwhere(~np.isfinite(seen))[0].tolist()
                what = f"element {index} of the observation is {seen[t, b, index]}."
                raise self._fault(rollout, t, b, what)

    def _fault(self, rollout: Rollout, t: int, column: int, what: str) -> RunError:
        where = f"environment {self._first + column}, step {rollout.age[t, column]} of its episode"
        return RunError(f"{where}: {what}")
