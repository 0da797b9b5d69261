"""Ray, and where a learner stops keeping up."""

from benchmarks.harness import Result
from benchmarks.tables.cells import NAMES, Rows

_LINK_BYTES = 1e9 / 8  # a second
_DIRECTIONS = ("bytes_in", "bytes_out")


def ray(results: Result) -> Rows:
    yield "What", "Figure"
    if result := results.get("cluster"):
        rates = f"{result['remote']:,.0f} steps a second against {result['local']:,.0f}"
        yield "IMPALA on Pong, against local workers (`cluster`)", rates
    if result := results.get("lost_node"):
        pause = f"{result['longest_pause']:.1f} s"
        yield "The learner's longest pause when a node is lost (`lost_node`)", pause
    if result := results.get("tune_nodes"):
        one, two = (sum(result[key].values()) for key in ("one", "two"))
        yield "A search's trials on two nodes, against one (`tune_nodes`)", f"{two} against {one}"


def ray_scaling(results: Result) -> Rows:
    yield "A step waits", "Ray actors", "Steps a second", "Times one actor"
    for milliseconds, rates in results.get("ray_scaling", {}).items():
        for actors, rate in rates.items():
            yield f"{milliseconds} ms", actors, f"{rate:,.0f}", f"{rate / rates['1']:.1f}"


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


TABLES = (ray, ray_scaling, saturation)
