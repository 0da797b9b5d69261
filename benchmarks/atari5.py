"""Atari-5 (Aitchison et al. 2022), which estimates the median over 57 games from five."""

import math
from statistics import fmean
from typing import NamedTuple

import gymnasium

from benchmarks.atari import warm_timer
from benchmarks.emulator import Timer
from benchmarks.harness import Result, episodes_of, traced
from benchmarks.unfinished import once

_EPISODES, _SEEDS = 10, (11, 12)


class Game(NamedTuple):
    weight: float
    random: float
    human: float
    cleanrl: float  # its PPO after 10 million steps, without sticky actions


GAMES = {
    "BattleZone": Game(0.3820, 2360, 37_187.5, 24_284),
    "DoubleDunk": Game(0.0679, -18.6, -16.4, -6.8),
    "NameThisGame": Game(0.3108, 2292.3, 8049, 5750),
    "Phoenix": Game(0.1241, 761.4, 7242.6, 14_474),
    "Qbert": Game(0.0805, 163.9, 13_455, 17_246),
}


def estimate(scores: dict[str, float]) -> float:
    """In percent of a human's gain over random play."""
    exponent = 0.0
    for name, game in GAMES.items():
        normalized = 100 * (scores[name] - game.random) / (game.human - game.random)
        exponent += game.weight * math.log10(1 + max(normalized, 0))
    return 10**exponent - 1


def _score(run: Result, name: str, random: float) -> Result:
    """Where points can be lost, stalling pays. So there, a cut game counts as random at best."""
    played = list(episodes_of(run["out"], gymnasium.make(f"ale_py:ALE/{name}-v5"), _EPISODES))
    scores = [min(score, random) if is_cut and random < 0 else score for score, is_cut in played]
    print(name, f"{run['in_E']:.2f} E", played, flush=True)
    return run | {"fresh": fmean(scores), "scores": scores, "cut": sum(cut for _, cut in played)}


def _run(timer: Timer, name: str, random: float, in_e: float, seed: int) -> Result:
    run = timer(traced(f"ALE/{name}-v5", "--seconds", in_e * timer.e, "--seed", seed))
    return _score(run, name, random)


def _atari5(benchmark: str, in_e: float) -> Result:
    timer, runs = warm_timer(), {name: [] for name in GAMES}
    for seed in _SEEDS:
        for name, game in GAMES.items():
            run = once(benchmark, f"{name}-{seed}", _run, timer, name, game.random, in_e, seed)
            runs[name].append(run)
    means = {name: fmean(run["fresh"] for run in own) for name, own in runs.items()}
    return {"atari5": estimate(means), "runs": runs}


def atari5_short() -> Result:
    return _atari5("atari5_short", in_e=2)


def atari5_long() -> Result:
    return _atari5("atari5_long", in_e=6)


def breakout() -> Result:
    return _run(warm_timer(), "Breakout", random=1.7, in_e=14, seed=_SEEDS[0])
