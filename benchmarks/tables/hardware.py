"""More cores, and a GPU."""

from benchmarks.harness import Result
from benchmarks.tables.cells import Rows, each_of


def pong_hardware(results: Result) -> Rows:
    yield "Cores", "Learner", "Seconds, for each seed", "Steps a second"
    on_gpu = [results["pong_gpu"]] if "pong_gpu" in results else []
    for row in (*results.get("pong_cores", {}).get("rows", ()), *on_gpu):
        runs = row["runs"]
        rate = sum(run["steps"] for run in runs) / sum(run["seconds"] for run in runs)
        yield row["cores"], row.get("gpu", "CPU"), each_of(runs, "seconds", ".0f"), f"{rate:,.0f}"


def crossover(results: Result) -> Rows:
    yield "Network", "CPU", "CUDA", "`--device auto` takes"
    for name, row in results.get("crossover", {}).get("networks", {}).items():
        rates = (f"{row[device]:,.0f}" for device in ("cpu", "cuda"))
        yield name, *rates, f"`{row['auto']}`"


TABLES = (pong_hardware, crossover)
