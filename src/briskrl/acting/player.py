"""Acting a step at a time: behind `Policy`."""

from typing import Any

import numpy as np

from briskrl.acting.loops import LoopBreaker
from briskrl.acting.selector import ActionSelector, WideNetwork
from briskrl.core.arrays import Array, Bools, Floats
from briskrl.core.distribution import Estimates
from briskrl.core.model import Network
from briskrl.core.rollout import Rollout
from briskrl.core.specs import CRITIC_INPUTS, PolicySpec
from briskrl.engines.inputs import Inputs


class Player:
    """A step is: `advance`, write the observations to row 0 of `now`, and `decide`."""

    def __init__(self, spec: PolicySpec, network: Network, width: int = 1) -> None:
        self.selector = ActionSelector(spec, network, length=0, width=width)
        self.now = Rollout.empty(spec, length=0, width=width)
        self._network = network
        self._loops: LoopBreaker | None = None
        self.reset()

    def widened(self, width: int) -> "Player":
        """The same policy, for that many other environments at once."""
        network = self._network if width == 1 else WideNetwork(self._network)
        player = Player(self.selector.spec, network, width)
        player.selector.adopt(self.selector.parameters)
        return player

    def break_loops(self, loop_steps: int | None) -> None:
        self._loops = LoopBreaker(loop_steps) if loop_steps else None

    def reset(self, which: Bools | slice = slice(None)) -> None:
        self.now.episode_step[0, which] = -1
        self.selector.final_memory[which] = 0

    def follow(self, other: "Player") -> None:
        """Takes up the other's episode, where it stands."""
        self.now.start_from(other.now)
        self.now.action[:] = other.now.action
        self.selector.final_memory[:] = other.selector.final_memory

    def advance(self, reward: Any = None) -> None:
        """`reward` is the last action's, or each one's, after any shaping, if that is known."""
        now = self.now
        if (flags := self.selector.shows_reward) is not None:
            flags[:], now.reward[0] = reward is not None, 0 if reward is None else reward
        now.episode_step += 1
        now.mask.fill(True)
        if now.memory.size:
            now.memory[0] = self.selector.final_memory
        if now.history:
            for stored in now.observations:
                stored[:-1] = stored[1:]

    def decide(self, rng: np.random.Generator | None = None) -> list[float]:
        """The first environment's action. It is greedy, unless given a random generator."""
        if rng is not None:
            self.selector.draw_noise(slice(None), rng)
        self.selector.select(self.now, 0, greedy=rng is None)
        if self._loops and rng is None:
            self._loops(self.now, 0)
        action: list[float] = self.now.action[0, 0].tolist()
        return action

    def estimates(self, critic_inputs: Array | None = None) -> Estimates:
        """Comes after a greedy `decide`, in a single environment."""
        now, network, selector = self.now, self._network, self.selector
        inputs = Inputs(now.spec, selector.scaling)(now, np.zeros(1, np.int64))
        features = network.features(inputs, now.memory[0], selector.final_memory)

        def heads(name: str, extra: Floats | None = None) -> Floats:
            own = np.zeros(now.spec.column_size(CRITIC_INPUTS), np.float32)
            own = own if critic_inputs is None else selector.scaling.critic_inputs(critic_inputs)
            joined = np.append(features if extra is None else np.append(features, extra), own)[None]
            return network.head(name, joined)[0, :].copy()

        found: Estimates = now.spec.distribution.estimates(heads, now)
        if found.q_values is None:
            return found
        legal, epsilon = now.mask[0, 0], selector.parameters["epsilon"].item()
        probabilities = (epsilon * legal / legal.sum()).astype(np.float32)
        probabilities[int(now.action[0, 0, 0])] += 1 - epsilon
        return found._replace(probabilities=probabilities)
