"""A brief experiment: do an environment's actions change anything?"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from briskrl.core.arrays import Array, Doubles
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import Environment
from briskrl.core.specs import PolicySpec
from briskrl.envs.checks.random_play import RandomPlay

_BRIEF, _THOROUGH, _SAMPLES = 16, 200, 500  # steps
_MOST_NUMBERS, _MOST_ACTIONS = 64, 16  # for which a sample of that size can tell
_FEWEST_EVENTS = 100  # unusual rewards, among which an effect would show
_STANDARD_ERRORS = 4.5  # that chance doesn't reach, in some thousands of comparisons


class _Step(NamedTuple):
    before: list[Array]
    action: list[float]
    after: list[Array]
    reward: float
    terminal: bool


def actions_matter(env: Environment, spec: PolicySpec, longest: int | None) -> bool | None:
    """Plays one seed with two sets of actions. Returns None if there is no telling."""

    def outcomes(actions: int, count: int) -> list[object]:
        steps = islice(_play(env, spec, longest, actions), count)
        return [([part.tobytes() for part in s.after], s.reward, s.terminal) for s in steps]

    try:
        first = outcomes(0, _BRIEF)
        if first != outcomes(0, _BRIEF):
            return _shows_in_a_sample(_play(env, spec, longest, 0), spec)
        return first != outcomes(1, _BRIEF) or outcomes(0, _THOROUGH) != outcomes(1, _THOROUGH)
    except Exception:  # training will meet it too, and say where
        return None
    except FAULTS as error:
        raise raised("the environment, in a trial of random play", error) from error


def _play(env: Environment, spec: PolicySpec, longest: int | None, actions: int) -> Iterator[_Step]:
    env.seed(0)
    before: list[Array] = []
    for move in RandomPlay(env, spec, longest, action_seed=actions):
        after = [part.copy() for part in move.observation]
        if move.episode_step:
            yield _Step(before, move.action, after, move.reward, move.terminal)
        elif move.last:
            raise ValueError("no action is legal")
        before = after


def _standard(columns: Doubles) -> Doubles:
    result: Doubles = (columns - columns.mean(0)) / np.where(columns.std(0) > 0, columns.std(0), 1)
    return result


def _shows_in_a_sample(play: Iterator[_Step], spec: PolicySpec) -> bool | None:
    """For an environment that a seed doesn't repeat: whether an action, alone or times a number
    of the observation, predicts any of the outcome that the observation leaves unexplained.
    """
    if spec.features > _MOST_NUMBERS or spec.actions.outputs > _MOST_ACTIONS:
        return None
    steps = list(islice(play, _SAMPLES))
    before = np.array([np.concatenate(s.before) for s in steps], np.float64)
    after = np.array([[*np.concatenate(s.after), s.reward, s.terminal] for s in steps], np.float64)
    if not (np.isfinite(before).all() and np.isfinite(after).all()):
        return None
    actions = np.array([s.action for s in steps])
    if choices := spec.actions.choices:
        one_hot = (actions[:, k, None] == np.arange(n) for k, n in enumerate(choices))
        actions = np.hstack([*one_hot, actions[:, len(choices) :]])
    known, after = np.column_stack([np.ones(len(steps)), _standard(before)]), _standard(after)
    left = after - known @ np.linalg.lstsq(known, after)[0]
    causes = (_standard(actions * 1.0)[:, :, None] * known[:, None]).reshape(len(steps), -1)
    noise = np.sqrt(np.square(causes).T @ np.square(left))
    if (np.abs(causes.T @ left) > _STANDARD_ERRORS * noise + 1e-9).any():
        return True
    rewards = np.array([s.reward for s in steps])
    return None if 0 < np.count_nonzero(rewards != np.median(rewards)) < _FEWEST_EVENTS else False
