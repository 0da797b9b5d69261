"""Atari games."""

from functools import partial
from statistics import fmean, median

import gymnasium

from benchmarks.emulator import Timer
from benchmarks.harness import Result, ours, peer, play, side_by_side, traced, train

PONG, UNSKIPPED = "PongDeterministic-v4", "PongNoFrameskip-v4"
STICKY = "ALE/Pong-v5"
_SEEDS = (0, *range(11, 17))  # the demo's, and six that no recipe was chosen by
_RACERS, _RACE_SEEDS = ("ppo", "a2c", "a3c", "impala", "dqn", "pqn", "apex", "r2d2"), _SEEDS[1:3]
_RACE_SECONDS = 120


class _IdleStart(gymnasium.Wrapper):
    """Starts each game with up to 30 idle frames."""

    def reset(self, **options):
        _, info = self.env.reset(**options)
        ale = self.unwrapped.ale
        for _ in range(self.np_random.integers(31)):
            ale.act(0)
        return ale.getScreenRGB(), info


def _from_varied_starts(run: Result) -> float:
    stock = gymnasium.make("ale_py:ALE/Pong-v5", repeat_action_probability=0.0)
    return fmean(play(run["out"], _IdleStart(stock), 10))


def warm_timer() -> Timer:
    train(PONG, "--steps", 1500)  # fills Numba's cache
    return Timer()


def pong() -> Result:
    timer = warm_timer()
    runs = [timer(traced(PONG, "--target", 19.7, "--seed", seed)) for seed in _SEEDS]
    for run in runs:
        run["stock"] = _from_varied_starts(run)
    return {"median_in_E": median(run["in_E"] for run in runs), "runs": runs}


def pong_running_reward() -> Result:
    return warm_timer()(ours(env=PONG, seconds=3600, running_reward=19.7))


def sticky_pong() -> Result:
    timer = warm_timer()
    run = timer(traced(STICKY, "--seconds", 2 * timer.e, "--seed", _SEEDS[1]))
    return run | {"fresh": fmean(play(run["out"], gymnasium.make(f"ale_py:{STICKY}"), 10))}


def race() -> Result:
    """Each algorithm that learns from rewards, on Pong, with the same seconds and seeds."""
    runs = {algo: [] for algo in _RACERS}
    for algo in _RACERS:
        train(PONG, "--algo", algo, "--steps", 7000)  # compiles its kernels
    for seed in _RACE_SEEDS:
        for algo, done in runs.items():
            run = traced(PONG, "--algo", algo, "--seconds", _RACE_SECONDS, "--seed", seed)
            done.append(run | {"fresh": _from_varied_starts(run)})
            print(algo, seed, done[-1]["fresh"], flush=True)
    return runs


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
