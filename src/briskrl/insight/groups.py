"""Sorts runs into groups of seeds, and compares the groups."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from briskrl.insight.digest import Digest
from briskrl.insight.statistics import FEWEST_SEEDS, Estimate, beats, bootstrap

# These change where a run goes on, and not what it learns.
_INCIDENTAL = {
    *("seed", "engine", "device", "workers", "threads"),
    *("worker_timeout", "step_timeout", "save_seconds"),
}
COLOURS = (
    *("#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04"),
    *("#0891b2", "#dc2626", "#7c3aed", "#65a30d", "#78716c"),
)


@dataclass
class Group:
    name: str
    runs: list[Digest]
    colour: str
    floor: float | None = None  # what a seed counts as if it failed before it had any score

    @property
    def env(self) -> str:
        return next((run.env for run in self.runs if run.env), "")

    @property
    def settings(self) -> dict[str, Any]:
        return next((_run_spec(run) for run in self.runs if run.settings), {})

    @property
    def scores(self) -> list[float]:
        finals = (self.floor if r.compared is None and r.failure else r.compared for r in self.runs)
        return [final for final in finals if final is not None]

    @property
    def score(self) -> Estimate | None:
        return bootstrap(self.scores) if self.scores else None

    @property
    def seconds(self) -> Estimate | None:
        taken = [run.seconds for run in self.runs if run.seconds and not run.failure]
        return bootstrap(taken) if taken else None

    @property
    def failures(self) -> list[Digest]:
        return [run for run in self.runs if run.failure]


def _run_spec(run: Digest) -> dict[str, Any]:
    """Races with other winners are still the same command."""
    shared = {key: value for key, value in run.settings.items() if key not in _INCIDENTAL}
    if not run.race:
        return shared
    asked = {"env", *run.given, *(key for key in shared if "env_args." in key)}
    return {key: value for key, value in shared.items() if key in asked} | {"algo": "auto"}


def _has_encoder(run: Digest) -> bool:
    """Its settings then don't say all that it was."""
    return run.settings.get("network") == "custom"


def _short_names(paths: list[Path]) -> list[str]:
    """As few of each path's last parts as tell it from the others."""
    parts = [path.resolve().parts for path in paths]
    names = [""] * len(paths)
    for depth in range(1, max(map(len, parts)) + 1):
        tails = ["/".join(each[-depth:]) for each in parts]
        uses = Counter(tails)
        names = [n or (t if uses[t] == 1 else "") for n, t in zip(names, tails, strict=True)]
    return names


def are_evaluated(runs: list[Digest]) -> bool:
    """If not, all are compared by their training scores, since the two kinds don't compare."""
    return all(run.is_evaluated for run in runs if run.training is not None and not run.failure)


def gather(runs: list[Digest]) -> list[Group]:
    """A folder of seeds is a group, and so are other runs that differ only in their seeds."""
    by_evaluation = are_evaluated(runs)
    members: dict[object, list[Digest]] = {}
    for run, name in zip(runs, _short_names([run.path for run in runs]), strict=True):
        run.name = name
        run.compared = run.final.value if by_evaluation and run.final else run.training
        is_known = run.settings and not _has_encoder(run)
        key = run.group or (repr(sorted(_run_spec(run).items())) if is_known else run.path)
        members.setdefault(key, []).append(run)
    names = _short_names([each[0].group or each[0].path for each in members.values()])
    groups = []
    for number, (name, each) in enumerate(zip(names, members.values(), strict=True)):
        more = f" and {len(each) - 1} more" if len(each) > 1 and not each[0].group else ""
        groups.append(Group(name + more, each, COLOURS[number % len(COLOURS)]))
    for group in groups:
        finals = (run.compared for run in runs if run.env == group.env or not group.env)
        group.floor = min((final for final in finals if final is not None), default=None)
        for run in group.runs:
            run.colour = group.colour
    return groups


def compare(groups: list[Group]) -> list[str]:
    """On each environment, the leader against each of the others, in words."""
    lines = []
    if len(unnamed := [group.name for group in groups if not group.env and group.scores]) > 1:
        lines.append(f"Not ranked, since they don't say what they played: {', '.join(unnamed)}.")
    for env in dict.fromkeys(group.env for group in groups if group.env):
        rivals = [group for group in groups if group.env == env and group.scores]
        rivals.sort(key=lambda group: -bootstrap(group.scores).value)
        pairs = len(rivals) * (len(rivals) - 1) // 2
        lines += [_judge(rivals[0], other, pairs) for other in rivals[1:]]
    for group in groups:
        if count := sum(run.is_unfinished for run in group.runs):
            lines.append(
                f"{group.name} has {count} unfinished run(s), so its score may yet change."
            )
    return lines


def _judge(leader: Group, other: Group, comparisons: int) -> str:
    neither = f"No winner between {leader.name} and {other.name}"
    if leader.settings and leader.settings == other.settings and not _has_encoder(leader.runs[0]):
        return f"{neither}: their settings are the same."
    if min(len(leader.scores), len(other.scores)) < FEWEST_SEEDS:
        return f"{neither}: a comparison takes at least {FEWEST_SEEDS} seeds of each."
    gap = bootstrap(leader.scores, other.scores)
    by = f"{gap.value:,.4g} (95% interval {gap.low:,.4g} to {gap.high:,.4g})"
    if beats(leader.scores, other.scores, comparisons):
        return f"{leader.name} beats {other.name}, by {by}."
    return f"{neither}: with these seeds, a gap of {by} could be chance."
