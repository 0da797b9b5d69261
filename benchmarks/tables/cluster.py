"""Ray, and where a learner stops keeping up."""

from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES, Rows, verdict

_LINK_BYTES = 1e9 / 8  # a second
_DIRECTIONS = ("bytes_in", "bytes_out")


def ray(results: Result) -> Rows:
    yield "Benchmark", "What", "Figure", "Goal"
    if result := results.get("cluster"):
        local, remote = result["local"], result["remote"]
        figure = f"{remote:,.0f} steps a second against {local:,.0f}: **{remote / local:.0%}**"
        met = verdict(remote >= 0.7 * local, "70%")
        yield "`cluster`", "IMPALA on Pong, against local workers", figure, met
    if result := results.get("lost_node"):
        pause = f"{result['longest_pause']:.1f} s"
        yield "`lost_node`", "The learner's longest pause when a node is lost", pause, "it goes on"


def ray_scaling(results: Result) -> Rows:
    yield "A step waits", "Ray actors", "Steps a second", "Times one actor", "Goal"
    for milliseconds, rates in results.get("ray_scaling", {}).items():
        for actors, rate in rates.items():
            gain = rate / rates["1"]
            goal = verdict(gain >= 50, "50") if actors == "64" else ""
            yield f"{milliseconds} ms", actors, f"{rate:,.0f}", f"{gain:.1f}", goal


def learner_cost(results: Result) -> Rows:
    yield "Algorithm", "Workers", "Gradients", "All else", "Goal for all else", "Received", "Sent"
    for algo, costs in results.get("learner_cost", {}).items():
        for pool, name in (("local", "local"), ("ray", "Ray")):
            cost = costs[pool]
            times = (f"{cost[key]:.1f} us" for key in ("gradient_us", "other_us"))
            sizes = (f"{cost[key] / 1000:.1f} kB" * (pool == "ray") for key in _DIRECTIONS)
            yield NAMES[algo], name, *times, verdict(cost["other_us"] <= 15, "15 us"), *sizes


def saturation(results: Result) -> Rows:
    yield "Algorithm", "One learning thread", "If gradients took no time", "A link of 1 Gb/s"
    for algo, costs in results.get("learner_cost", {}).items():
        cost, actor_seconds = costs["ray"], costs["actor_us"] / 1e6
        most = (
            1e6 / (cost["gradient_us"] + cost["other_us"]),
            1e6 / cost["other_us"],
            _LINK_BYTES / max(cost[key] for key in _DIRECTIONS),
        )
        cells = (f"{rate:,.0f} steps/s: {rate * actor_seconds:.0f} cores" for rate in most)
        yield NAMES[algo], *cells


TABLES = (ray, ray_scaling, learner_cost, saturation)
