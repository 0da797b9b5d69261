"""More cores, and a GPU."""

from statistics import median

from benchmarks.harness import Result
from benchmarks.tables.cells import Rows, each_of


def pong_hardware(results: Result) -> Rows:
    yield "Cores", "Learner", "E", "Seconds, for each seed", "Median", "Steps a second"
    on_gpu = [results["pong_gpu"]] if "pong_gpu" in results else []
    for row in (*results.get("pong_cores", {}).get("rows", ()), *on_gpu):
        runs = row["runs"]
        seconds = [run["seconds"] for run in runs]
        rate = sum(run["steps"] for run in runs) / sum(seconds)
        times = each_of(runs, "seconds", ".0f"), f"**{median(seconds):.0f}**"
        yield row["cores"], row.get("gpu", "CPU"), f"{row['E']:.0f}", *times, f"{rate:,.0f}"


def crossover(results: Result) -> Rows:
    yield "Network", "CPU", "CUDA", "Ratio", "`auto` takes"
    for name, row in results.get("crossover", {}).get("networks", {}).items():
        rates = (f"{row[device]:,.0f}" for device in ("cpu", "cuda"))
        yield name, *rates, f"**{row['cuda'] / row['cpu']:.2f}**", f"`{row['auto']}`"


TABLES = (pong_hardware, crossover)
