"""Speed beside other trainers, and beside the last release."""

from statistics import median

from benchmarks.harness import Result
from benchmarks.tables.cells import SB3, Rows, verdict


def throughput(results: Result) -> Rows:
    yield "Benchmark", "Job", "Peer", "briskrl's", "The peer's", "Ratio", "Goal"
    for name, job, peer, goal in (
        ("rl_games_throughput", "PPO, Pong", "rl-games, EnvPool", 1),
        ("pong_throughput", "PPO, Pong", SB3, 2.8),
        ("gpu_throughput", "PPO, Pong, both on a GPU", SB3, 1),
        ("dqn_pong_throughput", "DQN, Pong", SB3, 1.5),
        ("cartpole_throughput", "PPO, CartPole", SB3, 25),
        ("dqn_cartpole_throughput", "DQN, CartPole", SB3, 15),
        ("dqn_cartpole_batched", "The same, with briskrl's updates eight at a time", SB3, 20),
        ("lstm_throughput", "PPO with an LSTM of 64, CartPole", "SB3-contrib", 10),
        ("wide_lstm_throughput", "PPO with an LSTM of 256, CartPole", "SB3-contrib", 10),
        ("pendulum_throughput", "PPO, Pendulum", "RLtools", 1.5),
        ("sac_throughput", "SAC, HalfCheetah", SB3, 2),
        ("td3_throughput", "TD3, HalfCheetah", SB3, 2),
        ("sac_pendulum_throughput", "SAC, Pendulum", "RLtools", 1.1),
    ):
        if result := results.get(name):
            rates = (f"{median(result[side]):,.0f}" for side in ("ours", "peer"))
            met = verdict(result["ratio"] >= goal, f"{goal:g}")
            yield f"`{name}`", job, peer, *rates, f"**{result['ratio']:.3g}**", met
            if "compiled" in result:
                rate, theirs = median(result["compiled"]), median(result["peer"])
                cells = f"{rate:,.0f}", f"{theirs:,.0f}", f"**{rate / theirs:.3g}**"
                yield f"`{name}`", "The same, with briskrl's environment compiled", peer, *cells, ""


def compiled_throughput(results: Result) -> Rows:
    yield "Trainer", "Environment", "Steps a second"
    rates = results.get("compiled_throughput", {})
    for name, *cells in (
        ("compiled", "briskrl", "Compiled"),
        ("batch", "briskrl", "Gymnasium's batch"),
        ("released", "briskrl at e7e2347", "Gymnasium's batch"),
        ("rejax", "rejax", "gymnax's"),
    ):
        if name in rates:
            yield *cells, f"{rates[name]:,.0f}"


def compiled_drone(results: Result) -> Rows:
    yield "Seed", "Steps", "Winner", "Score"
    for run in results.get("compiled_drone", {}).get("runs", ()):
        yield run["seed"], f"{run['steps']:,}", f"`{run['winner']}`", f"{run['score']:.1f}"


def sbx_race(results: Result) -> Rows:
    yield "Trainer", "Seconds", "Steps", "Outcome"
    if result := results.get("sbx_race"):
        ours = result["ours"]
        outcome = "Confirmed" if ours["stopped_by"] == "target" else "Stopped short"
        yield "briskrl", f"{ours['seconds']:.0f}", f"{ours['steps']:,}", outcome
        for run in result["sbx"]:
            cells = f"{run['trained']:.0f}", f"{run['steps']:,}", f"{run['best']:,.0f} at best"
            yield f"SBX, `{run['recipe']}`", *cells


def first_compilation(results: Result) -> Rows:
    yield "`briskrl train`", "The first time", "Again"
    for name, seconds in results.get("first_compilation", {}).items():
        yield name, *(f"{each:.1f} s" for each in seconds)


def slowest_corners(results: Result) -> Rows:
    yield "Case", "Size", "Seconds", "Times its floor"
    for row in results.get("everything", {}).get("rows", ())[:10]:
        distance = row["seconds"] / row["floor"]
        yield row["name"], row["scale"], f"{row['seconds']:.2g}", f"{distance:.0f}"


def batches(results: Result) -> Rows:
    yield "Beside", "Steps a second, batched", "Theirs", "Ratio", "Goal"
    if result := results.get("batch_throughput"):
        for name, side, key, goal in (
            ("briskrl on 1,024 separate environments", "separate", "gain", 5),
            (f"{SB3} on the same batch", "peer", "ratio", 3),
        ):
            rates = (f"{median(result[each]):,.0f}" for each in ("ours", side))
            yield name, *rates, f"**{result[key]:.3g}**", verdict(result[key] >= goal, str(goal))


def small_races(results: Result) -> Rows:
    yield "Benchmark", "Stopped on", "briskrl, from seed 0", SB3, "Ratio of medians", "Goal"
    for name, goal in (("cartpole_race", 6), ("lunarlander_race", 4)):
        result = results.get(name, {})
        for rule, runs, ratio in (
            ("greedy episodes", "ours", "ratio"),
            ("training episodes", "same_rule", "same_rule_ratio"),
        ):
            if "same_rule" in result:
                ours = ", ".join(f"{run['seconds']:.1f} s" for run in result[runs])
                theirs = ", ".join(
                    f"{run['seconds']:.1f} s{'' if run['reached'] else ' (stopped short)'}"
                    for run in result["sb3"]
                )
                met = verdict(result[ratio] >= goal, str(goal))
                yield f"`{name}`", rule, ours, theirs, f"**{result[ratio]:.3g}**", met


def release(results: Result) -> Rows:
    yield "Benchmark", "Job", "Speed, as a share", "Goal"
    for name, what in (("release", "against e7e2347"), ("value_checks", "against no checks")):
        for job, share in results.get(name, {}).items():
            goal = 1 if job == "Start-up" else 0.97
            yield f"`{name}`", f"{job}, {what}", f"{share:.3f}", verdict(share >= goal, str(goal))


TABLES = (throughput, batches, small_races, release)
TABLES += (compiled_throughput, compiled_drone, first_compilation, slowest_corners, sbx_race)
