"""Speed beside other trainers."""

from statistics import median

from benchmarks.harness import Result
from benchmarks.tables.cells import SB3, Rows, each_of


def throughput(results: Result) -> Rows:
    yield "Job", "Peer", "briskrl", "The peer", "Ratio"

    def row(job: str, peer: str, ours: float, theirs: float) -> tuple[str, ...]:
        return job, peer, f"{ours:,.0f}", f"{theirs:,.0f}", f"**{ours / theirs:.3g}**"

    for name, job, peer in (
        ("cartpole", "PPO, CartPole", SB3),
        ("batch", "PPO, a batch of 1,024 CartPoles", SB3),
        ("lstm", "PPO with an LSTM of 64, CartPole", "SB3-contrib"),
        ("pendulum", "PPO, Pendulum", "RLtools"),
        ("pong", "PPO, Pong", SB3),
        ("gpu", "PPO, Pong, both on a GPU", SB3),
        ("rl_games", "PPO, Pong", "rl-games, EnvPool"),
        ("dqn_cartpole", "DQN, CartPole", SB3),
        ("dqn_pong", "DQN, Pong", SB3),
        ("sac_pendulum", "SAC, Pendulum", "RLtools"),
        ("sac", "SAC, HalfCheetah", SB3),
        ("td3", "TD3, HalfCheetah", SB3),
    ):
        if result := results.get(f"{name}_throughput"):
            theirs = median(result["peer"])
            yield row(job, peer, median(result["ours"]), theirs)
            if "compiled" in result:
                yield row(f"{job}, compiled", peer, median(result["compiled"]), theirs)
    if rates := results.get("compiled_throughput"):
        yield row("PPO, 1,024 CartPoles, compiled", "rejax", rates["compiled"], rates["rejax"])


def compiled_drone(results: Result) -> Rows:
    yield "Seed", "Steps", "Winner", "Score"
    for run in results.get("compiled_drone", {}).get("runs", ()):
        yield run["seed"], f"{run['steps']:,}", f"`{run['winner']}`", f"{run['score']:.1f}"


def _seconds(seconds: float, is_met: bool, score: float) -> str:
    return f"Stopped at a score of {score:,.0f}, after " * (not is_met) + f"{seconds:.0f}"


def time_to_score(results: Result) -> Rows:
    yield "Job", "Trainer", "Seconds, for each seed"
    if result := results.get("cartpole_race"):
        for trainer, side in (("briskrl", "ours"), (f"{SB3}, RL Zoo's PPO", "sb3")):
            yield "CartPole-v1 to 475", trainer, each_of(result[side], "seconds", ".1f")
    if result := results.get("sac_cheetah"):
        job, sbx = "HalfCheetah-v5 to 9,535", result["sbx"]
        ours = (
            _seconds(run["seconds"], run["stopped_by"] == "target", run["fresh"])
            for run in result["runs"]
        )
        yield job, "briskrl, `--algo sac --seconds 600`", "; ".join(ours)
        theirs = _seconds(sbx["trained"], sbx["best"] >= sbx["target"], sbx["best"])
        yield job, "SBX, RL Zoo's SAC", theirs


def first_compilation(results: Result) -> Rows:
    yield "`briskrl train`", "The first time", "Again"
    for name, seconds in results.get("first_compilation", {}).items():
        yield name, *(f"{each:.1f} s" for each in seconds)


TABLES = (throughput, time_to_score, compiled_drone, first_compilation)
