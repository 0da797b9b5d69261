"""Atari games."""

from functools import partial
from statistics import fmean, median

import gymnasium

from benchmarks.emulator import Timer
from benchmarks.harness import Result, ours, peer, play, side_by_side, traced, train

PONG, UNSKIPPED = "PongDeterministic-v4", "PongNoFrameskip-v4"
_SEEDS = range(5, 10)  # that no recipe was chosen by
_EQUAL_SECONDS, _RACE_IN_E = 120, 2.5


def warm_timer() -> Timer:
    train(PONG, "--steps", 1500)  # fills Numba's cache
    return Timer()


def pong() -> Result:
    timer = warm_timer()
    runs = [timer(traced(PONG, "--target", 19.7, "--seed", seed)) for seed in _SEEDS]
    for run in runs:
        stock = gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=0.0)
        (run["stock"],) = play(run["out"], stock, 1)
    return {"median_in_E": median(run["in_E"] for run in runs), "runs": runs}


def pong_running_reward() -> Result:
    return warm_timer()(ours(env=PONG, seconds=3600, running_reward=19.7))


def games() -> Result:
    """The default preset on other games, to a target or for as long as is allowed."""
    timer, runs = warm_timer(), {}
    for env, target, allowed in (
        ("ALE/Pong-v5", 18, 3),
        ("BreakoutDeterministic-v4", 30, 6),
        ("StarGunnerDeterministic-v4", None, 6),
    ):
        limits = ["--seconds", allowed * timer.e, *(["--target", target] if target else [])]
        runs[env] = timer(traced(env, *limits)) | {"target": target, "allowed": allowed}
    return runs


def race() -> Result:
    """Each algorithm that learns from rewards, to 18 on Pong."""
    timer, words = warm_timer(), (PONG, "--target", 18, "--seconds")
    return {
        algo: timer(traced(*words, _RACE_IN_E * timer.e, "--algo", algo))
        for algo in ("ppo", "a2c", "a3c", "impala", "dqn", "apex", "r2d2")
    }


def _at_zoo_settings(theirs: dict[str, partial[Result]]) -> Result:
    return side_by_side(partial(ours, env=UNSKIPPED, preset="sb3", rollouts=5), theirs, 3)


def pong_throughput() -> Result:
    sb3 = partial(peer, "sb3", env=UNSKIPPED, zoo=True, rollouts=2)
    return _at_zoo_settings(
        {
            f"threads {threads}, {'processes' if processes else 'inline'}": partial(
                sb3, threads=threads, processes=processes
            )
            for threads, processes in ((1, True), (2, False), (2, True))
        }
    )


def rl_games_throughput() -> Result:
    return _at_zoo_settings(
        {
            f"threads {threads}, {'compiled' if compiles else 'eager'}": partial(
                peer, "rl_games", rollouts=2, threads=threads, compiles=compiles
            )
            for threads, compiles in ((1, False), (2, False), (2, True))
        }
    )


def rl_games_race() -> Result:
    """Each side's own recipe for the same time, on EnvPool's Pong: up to 30 idle frames first."""
    theirs = peer("rl_games", limit=_EQUAL_SECONDS, threads=2, compiles=False)
    words = ("--set", "noop_max=30", "--seconds", _EQUAL_SECONDS)
    recent = fmean(theirs["scores"]) if theirs["scores"] else None
    return {"ours": train(UNSKIPPED, *words), "peer": theirs | {"recent_mean": recent}}
