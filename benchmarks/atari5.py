"""Atari-5 (Aitchison et al. 2022), which estimates the median over 57 games from five."""

import math
import os
from statistics import fmean
from typing import NamedTuple

import gymnasium

from benchmarks.atari import warm_timer
from benchmarks.harness import Result, episodes_of, traced

_EPISODES = 10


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
    """A game that runs to the frame limit counts for no more than random play."""
    played = list(episodes_of(run["out"], gymnasium.make(f"ale_py:ALE/{name}-v5"), _EPISODES))
    scores = [min(score, random) if is_cut else score for score, is_cut in played]
    return run | {"fresh": fmean(scores), "scores": scores, "cut": sum(cut for _, cut in played)}


def _atari5(benchmark: str, in_e: float) -> Result:
    """With GAMES=Name,Name it plays those again, and keeps the results of the others.

    That is for a run whose budget came from a reading of E that proved to be far off.
    """
    from benchmarks import publish  # whose tables import this module

    again = os.environ.get("GAMES")
    timer, runs = warm_timer(), publish.load()[benchmark]["runs"] if again else {}
    for name in again.split(",") if again else GAMES:
        run = timer(traced(f"ALE/{name}-v5", "--seconds", in_e * timer.e))
        runs[name] = _score(run, name, GAMES[name].random)
        print(name, f"{run['in_E']:.2f} E", runs[name]["scores"], flush=True)
    return {"atari5": estimate({name: run["fresh"] for name, run in runs.items()}), "runs": runs}


def atari5_short() -> Result:
    return _atari5("atari5_short", in_e=2)


def atari5_long() -> Result:
    return _atari5("atari5_long", in_e=6)


def breakout() -> Result:
    timer = warm_timer()
    run = timer(traced("ALE/Breakout-v5", "--seconds", 14 * timer.e))
    return _score(run, "Breakout", random=1.7)
