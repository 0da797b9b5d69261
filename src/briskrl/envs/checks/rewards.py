"""Brief trials of an environment's rewards, whose findings the presets and the race go by.

They are seeded and counted in steps, so a task has the same traits on every machine.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from statistics import median_low
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Doubles
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Environment
from briskrl.core.specs import PolicySpec
from briskrl.envs.checks.random_play import Move, RandomPlay
from briskrl.envs.spaces.actions import ActionSpace, axes
from briskrl.envs.unscaled import conversion

_BRIEF, _THOROUGH, _HOLD = 96, 512, 16  # steps
_FURTHER = 1.25  # times the spread of observations
_WIDE = 5.0  # the half-width of bounds, beyond which they may only stand for "no bound"
_DROWNED = 10.0  # times the spread of rewards
_Play = Callable[[Callable[[RandomPlay], list[float]]], Iterator[Move]]


class RewardTrial(NamedTuple):
    traits: tuple[str, ...] = ()
    is_dense: bool = False
    idle_reward: float | None = None  # if they are sparse, what doing nothing earns in a step
    has_loose_bounds: bool = False  # if so, a race has a candidate with unscaled actions


def try_rewards(
    env: Environment, spec: PolicySpec, actions: ActionSpace, longest: int | None
) -> RewardTrial:
    def play(choose: Callable[[RandomPlay], list[float]]) -> Iterator[Move]:
        env.seed(0)
        game = RandomPlay(env, spec, longest)
        return (game.move(choose(game)) for _ in range(_THOROUGH))

    try:
        has_loose_bounds, is_sparse = _has_loose_bounds(play, actions), _is_sparse(play)
        traits = ("needs_persistence",) * (is_sparse and _holding_goes_further(play))
        idle_reward = _idle_reward(play, spec) if is_sparse else None
    except Exception:  # training will meet it too, and say where
        return RewardTrial()
    except FAULTS as error:
        raise raised("the environment, in a trial of random play", error) from error
    return RewardTrial(traits, not is_sparse, idle_reward, has_loose_bounds)


def _held(game: RandomPlay) -> list[float]:
    return game.choose(hold=_HOLD)


def _is_sparse(play: _Play) -> bool:
    """Whether nothing tells one state from another: no ending, and no reward but an action's."""
    repeats = 0
    for before, after in pairwise(islice(play(_held), _BRIEF)):
        is_repeat = min(before.episode_step, after.episode_step) and before.action == after.action
        if after.terminal or (is_repeat and before.reward != after.reward):
            return False
        repeats += bool(is_repeat)
    return repeats > 0


def _idle_reward(play: _Play, spec: PolicySpec) -> float:
    """That of the cheapest choice, with the middle of any Box."""
    middle, by_action = [0.0] * spec.actions.continuous, defaultdict(list)
    parts = len(spec.actions.choices)
    for move in islice(play(lambda game: game.choose()[:parts] + middle), _BRIEF):
        if move.episode_step:
            by_action[tuple(move.action)].append(move.reward)
    return max(map(median_low, by_action.values()))


@np.errstate(invalid="ignore")  # training names an observation that is not finite
def _holding_goes_further(play: _Play) -> bool:
    """Whether held actions spread the observations wider than ones that change at every step."""

    def spread(moves: Iterator[Move]) -> Doubles:
        first = np.concatenate(next(moves).observation, dtype=np.float64)
        total, squares = np.zeros((2, len(first)))  # images are too large to keep them all
        for move in moves:
            change = np.concatenate(move.observation) - first
            total, squares = total + change, squares + change**2
        deviation: Doubles = np.sqrt((squares / _THOROUGH - (total / _THOROUGH) ** 2).clip(0))
        return deviation

    held, changing = spread(play(_held)), spread(play(RandomPlay.choose))
    widest = np.maximum(held, changing)
    weights = 1 / np.where(widest > 0, widest, np.inf)  # so that each number counts alike
    return bool(held @ weights > _FURTHER * (changing @ weights))


def _has_loose_bounds(play: _Play, actions: ActionSpace) -> bool:
    """Whether noise as wide as the bounds does worse than noise of 1, and hides what that shows.

    It may swamp the rewards' own spread, or flatten them all to their worst.
    """
    if not any(radius > _WIDE for _, radius, _, _ in axes(actions)):
        return False

    def rewards(shift: Doubles | float = 0.0, scale: Doubles | float = 1.0) -> Doubles:
        moves = play(lambda game: (shift + scale * np.array(game.choose())).tolist())
        return np.array([move.reward for move in islice(moves, _BRIEF) if move.episode_step])

    wide, narrow = rewards(), rewards(*conversion(actions))
    least, most = sorted((wide.std(), narrow.std()))
    # A smaller stake has a smaller spread too, but it doesn't win at nearly every step.
    return bool(narrow.mean() > wide.mean() + most / 2 and narrow.std() and most > _DROWNED * least)
