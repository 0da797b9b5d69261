"""A policy's score, with all that it rests on. Whatever judges or shows a score reads this."""

from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from briskrl.insight.costs import Cost, broken
from briskrl.insight.levels import standard_error


def shown(score: float) -> str:
    return f"{score:.3g}" if 0 < abs(score) < 0.1 else f"{score:.2f}"


class Score(Struct, frozen=True, kw_only=True, dict=True):
    """It is read from an evaluation's record. An older release's record lacks some of it."""

    mean: float
    scores: list[float] = []
    steps: int | None = None  # of training, after which the policy was as it is
    task: str = ""  # tells the task that it was scored on from the same run's earlier ones
    action_mode: str = "greedy"
    capped: list[bool] = []  # cut short, by `max_steps` or by a stall
    stalled: list[bool] = []
    max_steps: int = 0
    starts: int = 0  # that a game with no chance in it has, and that its episodes go through
    altered_scores: str | None = None  # what they are, if they are not raw returns
    is_confirmed: bool = True  # or these same episodes picked the policy, and so may flatter it
    success_rate: float | None = None
    sides: dict[str, float] = {}  # each one's mean, if several agents score differently
    info_sums: dict[str, float] = {}  # the mean of each, costs included
    costs: dict[str, Cost] = {}
    paired: list[float] = []  # under limits, its scores on the seeds that all checkpoints play

    @cached_property
    def error(self) -> float:
        return standard_error(self.scores)

    def basis(self) -> str:
        error = f" (standard error {shown(self.error)})" if self.error else ""
        starts = " from varied starts" if self.starts and len(self.scores) > 1 else ""
        return f"the mean of {len(self.scores)} {self.action_mode} episode(s){starts}{error}"

    def reservations(self) -> list[str]:
        """Each way in which the mean is not a plain, fair return."""
        stalled, count = sum(self.stalled), len(self.scores)
        said = [
            f"It is not shown to keep its limits: {how}." for how in [broken(self.costs)] if how
        ]
        if self.sides:
            each = "; ".join(f"{side:.100}: {shown(mean)}" for side, mean in self.sides.items())
            said.append(f"Each side has a score of its own. {each}.")
        if cut := sum(self.capped) - stalled:
            said.append(
                f"{cut} of {count} episodes were cut short"
                f"{f' at {self.max_steps:,} steps' if self.max_steps else ''}, so their scores are "
                "not those of whole episodes."
            )
        if stalled:
            said.append(
                f"{stalled} of {count} episodes stalled, with no reward and nothing new for "
                "stall_steps, and were cut short."
            )
        if self.altered_scores:
            said.append(f"The scores are not raw: they are {self.altered_scores}.")
        if not self.is_confirmed:
            said.append("These episodes also chose the checkpoint, so the score may be lucky.")
        return said


class FinalScore(NamedTuple):
    """The one score that leads, wherever a run is summed up."""

    value: float
    basis: str

    @classmethod
    def of(cls, best: Score | None, training: float | None) -> "FinalScore | None":
        """`training` is the mean of the latest training episodes."""
        if best:
            step = "" if best.steps is None else f", from step {best.steps:,}"
            basis = f"It is {best.basis()} of the best checkpoint{step}."
            return cls(best.mean, " ".join([basis, *best.reservations()]))
        if training is None:
            return None
        basis = (
            "It is the mean of the latest training episodes: the saved policy was not evaluated."
        )
        return cls(training, basis)
