"""Self-play's pool of earlier policies. It is saved with the run."""

from briskrl.acting.collector import OPPONENT
from briskrl.core.arrays import Arrays, State
from briskrl.core.seeds import generator


class OpponentPool:
    """Its members are spread evenly over the run so far: when it is full, every other one goes."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._members: list[Arrays] = []
        self._rounds, self._gap = 0, 1

    def order(self, parameters: Arrays) -> Arrays:
        """Is shown the policy before each round. Returns the opponent for that round."""
        if self._rounds % self._gap == 0:
            self._members.append({name: array.copy() for name, array in parameters.items()})
            if len(self._members) > self._size:
                self._members, self._gap = self._members[::2], 2 * self._gap
        self._rounds += 1
        drawn = generator(self._seed, "opponents", self._rounds).integers(len(self._members))
        return {OPPONENT + name: array for name, array in self._members[drawn].items()}

    def state(self) -> State:
        return {"members": self._members, "rounds": self._rounds, "gap": self._gap}

    def restore(self, state: State) -> None:
        self._members = [dict(member) for member in state["members"]]
        self._rounds, self._gap = int(state["rounds"]), max(int(state["gap"]), 1)
