"""Finds the device on which this run's updates are quickest, by timing a few on each."""

import functools
import itertools
from collections.abc import Callable, Sequence
from statistics import median
from time import perf_counter

import numpy as np

from briskrl.algorithms.cloning import Imitation
from briskrl.core.model import Minibatch
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.checks.random_play import RandomPlay
from briskrl.envs.task import AnyEnv
from briskrl.run.plan import networks
from briskrl.run.plan.layout import Layout
from briskrl.run.plan.spec import RunSpec

_UNBEATABLE = 5e-4  # seconds: launching an update's kernels on a GPU takes longer
_CLEARLY = 0.8  # of the CPU's time, so that noise can't change the choice, and with it the run
_MOST_STEPS, _PLAY_SECONDS = 2048, 1.0
_WARM_UP, _UPDATES = 2, 5


def fastest(
    seconds_on: Callable[[str], float], others: Callable[[], Sequence[str]]
) -> tuple[str, str]:
    """Returns a device, and why. Listing the `others` takes seconds, so it waits for a reason."""
    times = {"cpu": seconds_on("cpu")}
    if times["cpu"] < _UNBEATABLE:
        return "cpu", f"an update takes {times['cpu'] * 1e3:.2g} ms on it, which no GPU would beat"
    failures = []
    for device in others():
        try:
            times[device] = seconds_on(device)
        except (RuntimeError, TypeError) as error:  # its memory is full, or it lacks an operation
            failures.append(f"{device} failed: {str(error).partition(chr(10))[0]:.100}")
    if len(times) == 1:
        return "cpu", "; ".join(failures) or "no GPU found"
    best = min(times, key=lambda device: times[device] * (_CLEARLY if device == "cpu" else 1))
    said = ", ".join(f"{seconds * 1e3:.3g} ms on {device}" for device, seconds in times.items())
    return best, "; ".join([f"an update takes {said}", *failures])


def update_timer(run_spec: RunSpec, env: AnyEnv, cpu: Layout) -> Callable[[str], float]:
    """Times the run's own network and optimiser, on a minibatch of its own observations."""
    spec, settings = run_spec.policy, run_spec.settings
    count = min(settings.needs.minibatch_steps, _MOST_STEPS)
    steps, head = _played(run_spec, env, count), spec.head(POLICY)
    assert head
    objective = Imitation(steps, np.zeros((count, 1, head.outputs), np.float32))
    run_length = min(count, getattr(settings.algorithm, "sequence_length", 1))
    lengths = np.full(count // run_length, run_length)
    minibatch = Minibatch(np.arange(lengths.sum()), lengths if spec.memory else None)

    def seconds_on(device: str) -> float:
        engine = cpu.engine if device == "cpu" else "torch"
        model = networks.model(
            settings, spec, Scaling(spec), run_spec.encoder, engine, device, cpu.threads
        )
        update, times = functools.partial(model.fit, objective, steps, [minibatch], 0.0), []
        for _ in range(_WARM_UP + _UPDATES):
            started = perf_counter()
            update()
            times.append(perf_counter() - started)
        return median(times[_WARM_UP:])

    return seconds_on


def _played(run_spec: RunSpec, env: AnyEnv, count: int) -> Rollout:
    """The compiled engine is the quicker the more alike its images are, so they must be real."""
    steps = Rollout.empty(run_spec.policy, length=count - 1, width=1)
    if isinstance(env, MultiAgentEnv):
        for stored in steps.observations:
            stored[:] = np.random.default_rng(0).integers(2, size=stored.shape)
        return steps
    seen, deadline = [], perf_counter() + _PLAY_SECONDS
    play = RandomPlay(env, run_spec.policy, run_spec.task.rules.max_episode_steps)
    with play.blaming(run_spec.task.name):
        for move in itertools.islice(play, count):
            seen.append([part.copy() for part in move.observation])
            if perf_counter() > deadline:
                break
    for stored, parts in zip(steps.observations, zip(*seen, strict=True), strict=True):
        stored[:] = np.resize(parts, stored.shape)
    steps.episode_step[:] = steps.history
    return steps
