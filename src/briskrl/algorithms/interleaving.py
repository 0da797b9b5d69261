"""How a learner has its updates made between an actor's steps, with no Python between them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from briskrl.core.arrays import Doubles
from briskrl.core.model import Stage
from briskrl.replay.draws import Draws


class Rounds(Protocol):
    """Some stages, bound to the actor's kernel."""

    def start(
        self,
        due: Doubles,
        discounting: tuple[float, float],
        rates: Sequence[float],
        target_shares: Doubles | float = 0.0,
    ) -> Callable[[], list[Doubles]]:
        """`due` counts steps from now. The target network moves by its share before each update.

        The result is called once the actor has played, and gives the rows that `Updates` would.
        """


class Interleaving(Hashable, Protocol):
    most_updates: int  # in one go

    def bind(self, stages: Sequence[Stage], draws: Draws) -> Rounds:
        """The stages have a turn for each of `most_updates`."""

    def due_steps(self, updates: int) -> Doubles:
        """Since the heat-up, for each of the updates that follow that many."""
