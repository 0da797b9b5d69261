"""Acting in a single environment, a step at a time: for evaluation, and behind `Policy`."""

import numpy as np

from briskrl.acting.selector import ActionSelector
from briskrl.core.model import Network
from briskrl.core.rollout import Rollout
from briskrl.core.specs import PolicySpec


class Player:
    """A step is: `advance`, write the observation to cell (0, 0) of `now`, and `decide`."""

    def __init__(self, spec: PolicySpec, network: Network) -> None:
        self.selector = ActionSelector(spec, network, length=0, width=1)
        self.now = Rollout.empty(spec, length=0, width=1)
        self.reset()

    def reset(self) -> None:
        self.now.episode_step[0, 0] = -1
        self.selector.final_memory[:] = 0

    def advance(self) -> None:
        now = self.now
        now.episode_step[0, 0] += 1
        now.mask.fill(True)
        if now.memory.size:
            now.memory[0] = self.selector.final_memory
        if now.history:
            for stored in now.observations:
                stored[:-1] = stored[1:]

    def decide(self, rng: np.random.Generator | None = None) -> list[float]:
        """Greedy, unless given a random generator."""
        if rng is not None:
            self.selector.draw_noise(0, rng)
        self.selector.select(self.now, 0, greedy=rng is None)
        action: list[float] = self.now.action[0, 0].tolist()
        return action
