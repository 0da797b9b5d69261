"""What a new run may be given to start from: a trained policy, demonstrations, or both."""

from collections.abc import Callable
from dataclasses import dataclass

from briskrl.algorithms.agent import Agent
from briskrl.run.display import Display
from briskrl.run.plan.spec import RunSpec
from briskrl.run.train.clock import Clock
from briskrl.run.train.demonstrations import as_rollout, learn_from, most_bytes
from briskrl.run.train.fine_tuning import Parent
from briskrl.settings.resolve import Request
from briskrl.storage import demonstrations
from briskrl.storage.demonstrations import Demonstrations


@dataclass(frozen=True)
class Pretraining:
    """It holds all that it needs, so it can be sent to a machine that has none of the files."""

    parent: Parent | None = None
    demonstrations: Demonstrations | None = None

    @classmethod
    def read(cls, request: Request) -> "Pretraining":
        parent, shown = (request.values.get(key) for key in ("init_from", "demonstrations"))
        return cls(
            parent=Parent.read(parent) if parent else None,
            demonstrations=demonstrations.read(shown, most_bytes()) if shown else None,
        )

    def shape(self, request: Request) -> None:
        if self.parent:
            request.take_shape_of(self.parent.settings)

    def prepare(self, run_spec: RunSpec) -> Callable[[Agent, Display, Clock], list[str]]:
        """Refuses what doesn't fit. The function that it returns trains, and says what it did."""
        parent, given = self.parent, self.demonstrations
        if parent:
            parent.require_fit(run_spec)
        steps = as_rollout(given, run_spec) if given else None

        def train(agent: Agent, display: Display, clock: Clock) -> list[str]:
            notes = []
            if parent:
                parent.hand_over(agent)
                notes.append(f"It starts from the best policy of {parent.path}, with its scaling.")
            if given and steps:
                notes += learn_from(given, steps, run_spec, agent, display, clock)
            return notes

        return train
