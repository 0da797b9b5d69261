"""The manual's learning curves."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES

# Text stays text, and the same results give the same file.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif", "font.size": 9}


def _plot(path: Path, title: str, runs: dict[str, Result]) -> None:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.6, 3), layout="constrained")
        axes = figure.subplots()
        for name, run in runs.items():
            axes.plot(run["curve"]["seconds"], run["curve"]["score"], label=name)
        axes.set(title=title, xlabel="Seconds", ylabel="Mean of the last 16 episodes", xlim=0)
        axes.grid(color="0.9")
        axes.spines[:].set_visible(False)
        if len(runs) > 1:
            axes.legend(frameon=False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _by_seed(runs: list[Result]) -> dict[str, Result]:
    return {f"Seed {run['seed']}": run for run in runs}


def draw(results: Result, folder: Path) -> None:
    if pong := results.get("pong"):
        _plot(folder / "pong.svg", "PPO on Pong, from pixels", _by_seed(pong["runs"]))
    if race := results.get("race"):
        for algo, runs in race.items():
            _plot(folder / f"{algo}.svg", f"{NAMES[algo]} on Pong", _by_seed(runs))
    if cheetah := results.get("sac_cheetah"):
        _plot(folder / "sac.svg", "SAC on HalfCheetah-v5", _by_seed(cheetah["runs"]))
    if doom := results.get("doom_goals"):
        _plot(folder / "dfp.svg", "DFP on Doom's defend_the_center", {"dfp": doom})
