"""`briskrl report`."""

from collections.abc import Sequence
from pathlib import Path

from briskrl.core.errors import InputError
from briskrl.insight import history
from briskrl.insight.report import page
from briskrl.storage import files

MOST_RUNS = 1000


def report(names: Sequence[str], out: str) -> int:
    """Returns how many runs it shows."""
    path = files.destination(out, "--out", (".html", ".htm"))
    found = [source for name in names for source in history.find(Path(name).expanduser())]
    sources = list({source.path.resolve(): source for source in found}.values())
    if not sources:
        raise InputError("name at least one run to report on.")
    if len(sources) > MOST_RUNS:
        raise InputError(f"a report takes up to {MOST_RUNS} runs, and these are {len(sources)}.")
    # A name that isn't valid text, as a folder's may be, is shown with a question mark.
    files.deliver(path, page(sources).encode(errors="replace"))
    return len(sources)
