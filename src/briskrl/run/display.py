"""What a run prints."""

import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from briskrl.core.results import Progress
from briskrl.core.secrets import scrubbed
from briskrl.insight.score import shown
from briskrl.settings.resolve import AUTO
from briskrl.settings.schema import Limits, Settings
from briskrl.settings.traits import CAUSES, YOU
from briskrl.storage.folder import Entry

if TYPE_CHECKING:
    from rich.live import Live

OPENING = "Training "  # with which a run says that it has begun
_SECONDS_PER_FRAME, _SECONDS_PER_LINE = 0.2, 10.0


def text(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        return ",".join(f"{key}={text(inner)}" for key, inner in value.items())
    if isinstance(value, tuple | list):
        return f"[{','.join(map(text, value))}]"
    return f"{value:g}" if isinstance(value, float) else str(value)


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {text(value)}" for key, value in values.items())


def opening(settings: Settings, folder: Path, is_race: bool = False) -> list[str]:
    """What is run, until when, and with which of the user's own settings."""
    run, limits, values = settings.run, settings.limits, settings.flat()
    ends = [
        f"{limits.steps:,} steps" if limits.steps is not None else "",
        f"{limits.seconds:g} s" if limits.seconds else "",
        f"{limits.max_episodes:,} episodes" if limits.max_episodes else "",
        f"a score of {limits.target:g}" if limits.target is not None else "",
    ]
    until = " or ".join(filter(None, ends))
    lines = [
        f"{OPENING}{AUTO if is_race else settings.definition.name} on {run.env}, until {until}.",
        f"Run folder: {folder}",
    ]
    said = {"env", "algo", *Limits.__struct_fields__}
    own = {k: v for k, v in values.items() if settings.sources.get(k) == YOU and k not in said}
    return lines + [f"You set: {pairs(own)}"] * bool(own)


def choices(settings: Settings) -> list[str]:
    """The settings that were chosen for this task, and why."""
    values, lines = settings.flat(), []
    for trait, reason in CAUSES.items():
        keys = [key for key, cause in settings.chosen.items() if cause == trait and key in values]
        if keys:
            lines.append(f"  since {reason}: {pairs({key: values[key] for key in keys})}")
    lines += [f"  as it runs: {each}" for each in settings.algorithm.adaptations()]
    return ["Chosen for this task", *lines] if lines else []


def field(entries: Sequence[Entry]) -> list[str]:
    """Who is to race."""
    first = ", ".join(entry.name for entry in entries if not entry.is_reserve)
    reserves = ", ".join(entry.name for entry in entries if entry.is_reserve)
    later = f" If the leader levels off, these may follow: {reserves}." if reserves else ""
    return [f"A race chooses the algorithm and its settings. It starts with {first}.{later}"]


def result(entries: Sequence[Entry], winner: Entry) -> list[str]:
    """Who ran, and who won."""
    lines = ["The race:"]
    for entry in entries:
        if entry.steps:
            scores = ", ".join(shown(score) for *_, score in entry.heats) or "none"
            fate = " It diverged." if entry.status == "diverged" else ""
            lines.append(f"  {entry.name}: {entry.steps:,} steps. Scores in heats: {scores}.{fate}")
    return [*lines, f"The winner is {winner.name}. To train it alone: {winner.flags}"]


def short_budget(settings: Settings) -> list[str]:
    """Says so, if the steps will run out before learning has begun."""
    steps, needs, run = settings.limits.steps, settings.needs, settings.run
    if not steps:
        return []
    if needs.replay:
        heatup = needs.replay.heatup_steps
        said = f"Nothing will be learned: the run ends within heatup_steps, {heatup:,}."
        return [said] * (steps <= heatup)
    said = (
        f"Little or nothing will be learned: one rollout is num_envs {run.num_envs:,} times "
        f"rollout_length {run.rollout_length:,} steps, which covers the whole budget."
    )
    return [said] * (steps <= run.num_envs * run.rollout_length)


class Display:
    """A live bar on a terminal, and plain lines anywhere else."""

    def __init__(self, quiet: bool) -> None:
        self.is_quiet = quiet
        self._is_terminal = bool(sys.stdout and sys.stdout.isatty())
        self._live: Live | None = None
        self._first: tuple[Progress, float] | None = None  # with the start-up until then
        self._due = 0.0

    def say(self, message: str) -> None:
        if not self.is_quiet:
            print(scrubbed(message), flush=True)

    def update(
        self, now: Progress, start_up: float, limits: Limits, horizon: int, final: bool = False
    ) -> None:
        """`start_up` is the seconds of that so far, which include compiling."""
        # Rates leave out the first round, which loads the kernels.
        first, first_start_up = self._first = self._first or (now, start_up)
        if self.is_quiet or not (final or (now.seconds >= self._due and now is not first)):
            return
        self._due = now.seconds + (_SECONDS_PER_FRAME if self._is_terminal else _SECONDS_PER_LINE)
        elapsed = max(now.seconds - first.seconds - (start_up - first_start_up), 1e-9)
        rate = (
            (now.steps - first.steps) / elapsed
            if now.steps > first.steps
            else now.steps / max(now.seconds - start_up, 1e-9)
        )

        # With a target alone, the schedules' horizon is the best guess at the end.
        is_guess = not (limits.steps or limits.seconds or limits.max_episodes)
        steps = horizon if is_guess else limits.steps
        ends = [(steps - now.steps) / max(rate, 1e-9)] if steps else []
        ends += [limits.seconds - now.seconds] if limits.seconds else []
        if limits.max_episodes:
            ends.append(
                elapsed
                * (limits.max_episodes - now.episodes)
                / max(now.episodes - first.episodes, 1)
            )
        left = 0.0 if final else max(min(ends), 0.0)

        recent, running = (
            "-" if s is None else f"{s:.2f}" for s in (now.recent_mean, now.running_reward)
        )
        left_text = (
            "?" if is_guess and not left and not final else f"{'~' * is_guess}{_clock(left)}"
        )
        timing = f"{_clock(now.seconds)} gone, {left_text} left"
        counts = f"{now.steps:,} steps | {rate:,.0f} steps/s | {now.episodes:,} episodes"
        scores = f"in training: recent mean {recent} | running reward {running}"
        if self._is_terminal:
            self._draw(now.seconds / (now.seconds + left), timing, f"{counts}\n{scores}")
        else:
            self.say(f"{timing} | {counts} | {scores}")

    def _draw(self, done: float, timing: str, details: str) -> None:
        from rich.console import Group
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if self._live is None:
            self._live = Live(auto_refresh=False)
            self._live.start()
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(total=1.0, completed=done, width=40), timing)
        self._live.update(Group(bar, Text(details)), refresh=True)

    def close(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e9))))
