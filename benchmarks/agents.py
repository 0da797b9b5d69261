"""Games of several agents, with default settings. They are scored outside the trainer."""

import importlib
from collections.abc import Callable
from statistics import fmean
from typing import Any

import numpy as np

import briskrl
from benchmarks.harness import Result, train

Opponent = Callable[[Any, np.random.Generator], int]
_GAMES = 1000  # from each seat


def at_random(seen: Any, rng: np.random.Generator) -> int:
    return int(rng.choice(np.flatnonzero(seen["action_mask"])))


def _makes_four(own: Any, row: int, column: int) -> bool:
    def run(down: int, across: int) -> int:
        y, x, count = row + down, column + across, 0
        while 0 <= y < 6 and 0 <= x < 7 and own[y, x]:
            y, x, count = y + down, x + across, count + 1
        return count

    return any(run(y, x) + run(-y, -x) >= 3 for y, x in ((0, 1), (1, 0), (1, 1), (1, -1)))


def wins_or_blocks(seen: Any, rng: np.random.Generator) -> int:
    """At Connect Four: it takes a win, blocks a loss, and is otherwise random."""
    board = seen["observation"]
    rows = 5 - board.sum((0, 2))
    for player in (0, 1):
        for column in np.flatnonzero(seen["action_mask"]):
            if _makes_four(board[:, :, player], rows[column], column):
                return int(column)
    return at_random(seen, rng)


def record(run: str, module: str, opponent: Opponent, games: int = _GAMES) -> Result:
    """The shares of games won and lost, from each seat."""
    env, policy = importlib.import_module(module).env(), briskrl.load(run)
    rng, result = np.random.default_rng(1), {}
    for seat in env.possible_agents:
        returns = []
        for _ in range(games):
            env.reset()
            for agent in env.agent_iter():
                seen, reward, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    returns += [reward] * (agent == seat)
                    env.step(None)
                else:
                    env.step(
                        policy.act(seen, agent=agent) if agent == seat else opponent(seen, rng)
                    )
        result[seat] = {"won": fmean(r > 0 for r in returns), "lost": fmean(r < 0 for r in returns)}
    return result


def _warm_up(env: str) -> None:
    train(env, "--steps", 10_000)


def connect_four() -> Result:
    module = "pettingzoo.classic.connect_four_v3"
    _warm_up(f"{module}:env")
    run = train(f"{module}:env", "--seconds", 600)
    opponents = {"random": at_random, "wins_or_blocks": wins_or_blocks}
    return run | {name: record(run["out"], module, each) for name, each in opponents.items()}


def simple_spread() -> Result:
    env = "mpe2.simple_spread_v4:parallel_env"
    _warm_up(env)
    run = train(env, "--seconds", 900)
    scores = briskrl.evaluate(run["out"], episodes=1000, seed=1)
    return run | {"score": scores.mean, "interval": scores.interval}
