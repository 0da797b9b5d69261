"""Settles what DFP will measure, and its goal, from the settings and from the environment."""

import dataclasses

from msgspec.structs import replace

from briskrl.algorithms.dfp import DFPSettings
from briskrl.core.errors import InputError
from briskrl.core.protocols import Environment
from briskrl.core.specs import REWARD, FutureSpec, ModelSpec
from briskrl.envs import measurements
from briskrl.envs.checks import step_cost
from briskrl.envs.doom import scenarios as doom_scenarios
from briskrl.envs.measurements import Measures
from briskrl.envs.spaces.codecs import Codec
from briskrl.envs.task import Task
from briskrl.settings.schema import Settings

_LEAST_WEIGHT = {"positive": 0.0, "signed": -1.0, None: None}


def settle(
    settings: Settings, task: Task, env: Environment
) -> tuple[Settings, Task, FutureSpec | None]:
    """Fills the open choices in. `env` is played for a moment, to see what numbers it shows."""
    s, codec = settings.algorithm, Codec(task.interface)
    if not isinstance(s, DFPSettings):
        return settings, task, None
    if settings.net.memory:
        raise InputError("dfp has no memory. To show it the steps before, set stack.")
    plain = ModelSpec(codec.parts, codec.actions)
    keys = step_cost.numbers(env, plain, task.name, settings.env.max_episode_steps)
    usual = dict.fromkeys(measurements.pick(measurements.grouped(keys), keys), 1.0)
    if task.is_doom:
        usual = {name: doom_scenarios.GOAL.get(name, 0.0) for name in keys}
    goal = usual if any(usual.values()) else usual | {REWARD: 1.0}
    if s.goal:
        goal = dict(zip(measurements.pick(s.goal, keys), s.goal.values(), strict=True))
    picked = measurements.pick(s.measurements or usual | goal, keys)
    if not s.goal:
        goal = {name: goal.get(name, 1.0) for name in picked}
        goal = goal if any(goal.values()) else dict.fromkeys(picked, 1.0)
    if s.measurement_scales and len(s.measurement_scales) != len(picked):
        raise InputError(f"measurement_scales must have a number for each of: {', '.join(picked)}.")

    spec = FutureSpec(tuple(picked), (), s.time_weights, takes_goal=bool(s.random_goals))
    spec = replace(spec, goal=spec.weights(goal))
    s = replace(s, measurements=spec.names, goal=dict(zip(spec.names, spec.goal, strict=True)))
    measures = Measures(picked, spec.goal, _LEAST_WEIGHT[s.random_goals])
    task = dataclasses.replace(task, measures=measures)
    return dataclasses.replace(settings, algorithm=s), task, spec
