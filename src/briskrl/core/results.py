"""What the commands hand back to a Python caller. Importing this loads nothing heavy."""

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from briskrl.core.errors import InputError

if TYPE_CHECKING:
    from briskrl.core.protocols import Call


class Controls(Protocol):
    """A run under way, as a callback reaches it."""

    def policy(self) -> Any: ...

    def call(self, call: "Call") -> list[Any]: ...


@dataclass(frozen=True)
class Progress:
    """What a callback is shown. The two scores are None until an episode has finished."""

    steps: int
    seconds: float
    episodes: int
    updates: int
    recent_mean: float | None
    running_reward: float | None

    @functools.cached_property
    def metrics(self) -> dict[str, float]:
        """The latest losses and evaluation, by the names that TensorBoard has for them."""
        metrics: dict[str, float] = vars(self).get("_metrics", dict)()
        return metrics

    @functools.cached_property
    def policy(self) -> Any:
        """A `Policy` with a copy of the weights as they are now."""
        return self._live().policy()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls that method of every environment. Returns the training environments' results."""
        from briskrl.core.protocols import Call

        return self._live().call(Call(name, args, kwargs))

    def _live(self) -> Controls:
        if "_controls" not in vars(self):
            raise InputError("progress.policy and progress.call work only within the callback.")
        controls: Controls = vars(self)["_controls"]
        return controls

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self) | {"metrics": self.metrics}


def call_back(
    callback: Callable[[Progress], bool | None],
    progress: Progress,
    metrics: Callable[[], dict[str, float]],
    controls: Controls,
) -> bool | None:
    """The last two are no fields, so that a `Progress` can still be copied, logged and sent."""
    vars(progress).update(_metrics=metrics, _controls=controls)
    try:
        return callback(progress)
    finally:
        del vars(progress)["_controls"]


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


@dataclass(frozen=True, repr=False)
class Search:
    """What `briskrl.tune` found. If nothing beat the start, `config` holds the start."""

    path: Path
    config: Path  # best.toml
    winner: int | None  # a trial's number
    settings: dict[str, Any]  # the winner's values of those that were searched
    interval: tuple[float, float] | None  # the 95% of its mean score on fresh seeds
    verdict: str
    importances: dict[str, float]
    trials: list[dict[str, Any]]

    def __repr__(self) -> str:
        return f"Search({str(self.path)!r}, {len(self.trials)} trials, {self.verdict!r})"
