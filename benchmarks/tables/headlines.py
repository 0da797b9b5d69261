"""The README's figures."""

from statistics import median

from benchmarks.harness import Result
from benchmarks.tables.cells import SB3, Rows, score


def _median(runs: list[Result], key: str) -> str:
    return score(median(run[key] for run in runs))


def headlines(results: Result) -> Rows:
    yield "Job", "briskrl", "Beside"
    tasks = results["first_run"]["tasks"]
    owned = [own for own in tasks.values() if own["rule"] is not None]
    wins = [run["score"] >= own["rule"] for own in owned for run in own["runs"]]
    yield (
        f"{len(owned)} made-up problems of business and engineering, in 60 s each",
        f"Ahead in {sum(wins)} of {len(wins)} runs",
        "The rule that each one's owner would use",
    )
    battery = tasks["Battery"]
    rule = f"{score(battery['rule'])} by the rule"
    yield "One of them: a battery's dollars a week", _median(battery["runs"], "score"), rule
    pong = _median(results["pong"]["runs"], "seconds")
    yield "Deterministic Pong to 19.7, from pixels", f"{pong} s", ""
    for name, job, peer in (
        ("dqn_cartpole", "DQN's steps a second on CartPole", SB3),
        ("sac_pendulum", "SAC's steps a second on Pendulum", "RLtools"),
    ):
        ours, theirs = (median(results[f"{name}_throughput"][side]) for side in ("ours", "peer"))
        yield f"{job}, at equal settings", score(ours), f"{score(theirs)} in {peer}"
    rates = results["compiled_throughput"]
    job = "PPO's steps a second on 1,024 compiled CartPoles"
    yield job, score(rates["compiled"]), f"{score(rates['rejax'])} in rejax"


TABLES = (headlines,)
