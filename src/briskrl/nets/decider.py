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
        next_memory = r.memory[t + 1] if t < r.length else self.final_memory
        self._network.forward(inputs, r.head[t], r.value[t], r.memory[t], next_memory)
        if self.spec.actions.continuous:
            status, b = choose_continuous(t, self._noise, greedy, r.head, r.action, r.log_prob)
        else:
            status, b = choose_discrete(
                t, self._choices, r.mask, r.last, self._noise, greedy, r.head, r.action, r.log_prob
            )
        if status:
            where = f"environment {self._first + b}, step {r.age[t, b]} of its episode"
            raise RunError(f"{where}: {self._fault(r, t, b, status)}")

    def _fault(self, rollout: Rollout, t: int, column: int, status: int) -> str:
        if status == NO_LEGAL_ACTION:
            return "the action mask allows no action, but the episode isn't over."
        for stored in rollout.observations:
            observation = stored[rollout.history + t, column]
            for index in np.flatnonzero(~np.isfinite(observation)):
                return f"element {index} of the observation is {observation[index]}."
        return (
            "the policy's output is not finite. Try a lower learning_rate, or "
            "normalize_observations=true."
        )
