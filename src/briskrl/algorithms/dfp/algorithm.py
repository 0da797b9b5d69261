"""DFP's definition, which settles what it will measure and its goal."""

import functools
from dataclasses import replace

from briskrl.algorithms.definition import Algorithm
from briskrl.algorithms.design import LIVE_BIAS, Design, Problem
from briskrl.algorithms.dfp.goals import GoalGreedy
from briskrl.algorithms.dfp.learner import EXPECTATION, DFPLearner, FutureObjective
from briskrl.algorithms.dfp.measurements import (
    GOAL,
    MEASUREMENT,
    REWARD,
    Measured,
    Measures,
    grouped,
    pick,
)
from briskrl.algorithms.dfp.settings import DFPSettings
from briskrl.core.errors import InputError
from briskrl.core.specs import Column

# Dosovitskiy and Koltun's. Other game variables count for nothing until a goal names them.
_DOOM_GOAL = {"ammo": 0.5, "health": 0.5, "frags": 1.0}
_LEAST_WEIGHT = {"positive": 0.0, "signed": -1.0, None: None}
_ONLY_REWARD = (
    "DFP predicts the accumulated reward. To predict numbers from the observation or `info`, name "
    "them: --goal NAME=WEIGHT."
)


def _settle(s: DFPSettings, problem: Problem) -> tuple[dict[str, str], dict[str, float]]:
    """The key of each measurement by its name, and the goal."""
    keys = problem.numbers()
    usual = dict.fromkeys(pick(grouped(keys), keys), 1.0)
    if "doom" in problem.traits:
        usual = {name: _DOOM_GOAL.get(name, 0.0) for name in keys}
    goal = usual if any(usual.values()) else usual | {REWARD: 1.0}
    if s.goal:
        goal = dict(zip(pick(s.goal, keys), s.goal.values(), strict=True))
    picked = pick(s.measurements or usual | goal, keys)
    if not s.goal:
        goal = {name: goal.get(name, 1.0) for name in picked}
        goal = goal if any(goal.values()) else dict.fromkeys(picked, 1.0)
    if s.measurement_scales and len(s.measurement_scales) != len(picked):
        raise InputError(f"measurement_scales must have a number for each of: {', '.join(picked)}.")
    return picked, goal


def design(s: DFPSettings, problem: Problem) -> Design:
    keys, goal = _settle(s, problem)
    greedy = GoalGreedy(
        choices=problem.actions.outputs,
        names=tuple(keys),
        goal=(),
        time_weights=s.time_weights,
        takes_goal=bool(s.random_goals),
    ).toward(goal)
    measures = Measures(keys, greedy.goal, least_weight=_LEAST_WEIGHT[s.random_goals])
    return Design(
        heads=(
            problem.policy_head(greedy.outputs, hidden_bias=LIVE_BIAS),
            problem.value_head(EXPECTATION, greedy.predictions, hidden_bias=LIVE_BIAS),
        ),
        distribution=greedy,
        columns=(
            Column(name=MEASUREMENT, size=len(keys), dtype="float64"),
            Column(name=GOAL, size=len(keys), is_input=greedy.takes_goal),
        ),
        wrapper=functools.partial(Measured, measures=measures, shape=problem.shape_reward),
        settings=replace(s, measurements=greedy.names, goal=greedy.goal_weights()),
        notes=(_ONLY_REWARD,) if set(keys) == {REWARD} else (),
    )


DFP = Algorithm(
    name="dfp",
    presets="dfp",
    settings=DFPSettings,
    learner=DFPLearner,
    objectives=(FutureObjective,),
    actions=("discrete",),
    design=design,
    needs_hidden_layers=True,
)
