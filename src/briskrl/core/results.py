"""What the commands hand back to a Python caller. Importing this loads nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Progress:
    """What a callback is shown. The two scores are None until an episode has finished."""

    steps: int
    seconds: float
    episodes: int
    updates: int
    recent_mean: float | None
    running_reward: float | None


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. `summary` is its summary.json. It can stand wherever its path can."""

    path: Path
    summary: dict[str, Any]

    @property
    def steps(self) -> int:
        return int(self.summary["steps"])

    @property
    def seconds(self) -> float:
        return float(self.summary["seconds"])

    @property
    def stopped_by(self) -> str:
        return str(self.summary["stopped_by"])

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, steps={self.steps}, stopped_by={self.stopped_by!r})"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The scores of a saved policy. `details` is all that `briskrl eval --json` prints."""

    mean: float
    interval: tuple[float, float] | None  # the mean's 95%; one episode has none
    scores: list[float]
    lengths: list[int]
    details: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"Evaluation(mean={self.mean:g}, interval={self.interval}, {len(self.scores)} scores)"
        )


@dataclass(frozen=True)
class Finding:
    """One thing that a diagnosis says of a run."""

    code: str
    evidence: str
    advice: str
    run: Path


@dataclass(frozen=True)
class Diagnosis:
    """`findings` has the likeliest cause first. `text` is what `briskrl diagnose` prints."""

    findings: list[Finding]
    text: str

    def __str__(self) -> str:
        return self.text
