"""A long trial of a compiled environment under random play, since its steps are cheap."""

from time import perf_counter

import numpy as np

from briskrl.core.errors import EnvFault, InputError
from briskrl.core.rollout import Rollout, not_finite
from briskrl.envs.spaces.codecs import spec_without_network
from briskrl.envs.task import Task
from briskrl.envs.trajectory_writer import TrajectoryWriter

_WIDTH, _LENGTH, _ROLLOUTS = 64, 32, 32
_SECONDS, _MOST_NUMBERS = 0.1, 2**22
_HELD = 2  # one copy in so many keeps its choice for a rollout, which takes it to the edges


def try_compiled(task: Task, instance: object) -> float:
    """Returns the seconds that a step takes. An index out of bounds, say, is an InputError."""
    spec, rng = spec_without_network(task.interface), np.random.default_rng(0)
    width = max(min(_WIDTH, _MOST_NUMBERS // (_LENGTH * spec.features)), 1)
    env, writer = task.compiled(task.make(instance), width), TrajectoryWriter(spec, width, True)
    rollout, times = Rollout.empty(spec, _LENGTH, width), list[float]()
    ends, limit = np.cumsum([0, *spec.actions.choices]), task.rules.max_episode_steps
    env.attach([writer])
    try:
        env.reset(0, seed=0)
        while len(times) < _LENGTH * _ROLLOUTS and sum(times) < _SECONDS:
            writer.open(rollout)
            draws = rng.random((_LENGTH, width, ends[-1] + spec.actions.continuous))
            draws[:, ::_HELD] = draws[0, ::_HELD]
            rollout.action[:-1, :, len(ends) - 1 :] = 2 * draws[:, :, ends[-1] :] - 1
            for row in range(_LENGTH):
                rollout.mask_padding(row * width + np.arange(width))
                scores = draws[row, :, : ends[-1]] + rollout.mask[row]
                for k in range(len(ends) - 1):
                    rollout.action[row, :, k] = scores[:, ends[k] : ends[k + 1]].argmax(1)
                started = perf_counter()
                env.step()
                times.append(perf_counter() - started)
                if limit and len(over := np.flatnonzero(np.asarray(env.lengths) >= limit)):
                    env.cut(over.tolist())
            env.finished.clear()
            writer.close()
            if fault := not_finite(rollout):
                raise EnvFault(fault[2])
    except EnvFault as error:
        raise InputError(f"{task.name}, in a trial of random play: {error}") from error
    return float(np.median(times)) / width
