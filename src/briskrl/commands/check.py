"""`briskrl check`: what an environment looks like to the trainer, and what is wrong with it."""

import warnings
from contextlib import closing
from statistics import fmean, pstdev
from time import perf_counter
from typing import Any

import numpy as np

from briskrl.core.protocols import Environment
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ModelSpec
from briskrl.envs import probe
from briskrl.envs.codecs import Codec
from briskrl.envs.contract import Inspector
from briskrl.envs.sample import Sample
from briskrl.envs.task import Task
from briskrl.settings.resolve import Request
from briskrl.training.display import pairs

_SECONDS, _STEPS, _EPISODES = 3.0, 5000, 100


def check(name: str, arguments: dict[str, Any]) -> bool:
    """Prints the findings. Returns whether the environment keeps its contract."""
    with closing(Sample(name, arguments)) as sample:
        settings = Request([]).resolve(sample.name, sample.traits)
        task = sample.task(settings.env, settings.atari)
        codec = Codec(task.interface)
        spec = ModelSpec(codec.parts, codec.actions)
        print(f"Environment: {name}")
        if sample.is_atari:
            print(f"Atari protocol: {pairs(task.protocol() or {})}")
        print(f"Observation space: {sample.observation_space}")
        print(f"Action space: {sample.action_space}")
        seen = " and ".join(f"{part.dtype} {part.shape}" for part in codec.parts)
        print(f"The network sees: {seen}", flush=True)

        if task.is_doom:
            print(f"Game variables: {', '.join(task.interface.variables or ['none'])}")
        breaches = [] if sample.is_game else _inspect(sample, task)
        try:
            _play(task.make(sample.env), spec)
        except Exception:
            if not breaches:
                raise
            print("Random play can't be scored until the problems below are mended.")
    for breach in breaches:
        print(f"Problem: {breach}")
    print(f"{len(breaches)} problem(s) found." if breaches else "No problems found.")
    return not breaches


def _inspect(sample: Sample, task: Task) -> list[str]:
    inspector, started = Inspector(sample.env, task.interface), perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for step, _ in enumerate(inspector.play(0)):
            if step >= _STEPS or perf_counter() > started + _SECONDS:
                break
        inspector.check_seeding()
    inspector.ask_gymnasium()
    for note in inspector.notes:
        print(f"Note: {note}")
    return list(inspector.breaches.values())


def _play(env: Environment, spec: ModelSpec) -> None:
    cost = probe.measure(env, spec, "the environment")
    rollout, source = Rollout.empty(spec, 0, 1), np.random.default_rng(0)
    scores: list[float] = []
    steps, score, last, started = 0, 0.0, False, perf_counter()
    env.seed(0)
    env.reset()
    finished_steps = 0
    while len(scores) < _EPISODES and perf_counter() < started + _SECONDS:
        rollout.mask[:] = True
        env.show(rollout, 0, 0)
        reward, _, last = env.step(probe.random_action(spec.actions, rollout.mask[0, 0], source))
        steps, score = steps + 1, score + reward
        if last:
            scores.append(score)
            score, finished_steps = 0.0, steps
            env.reset()
    print(f"Speed: {1 / cost.seconds:,.0f} steps per second, for one environment")
    if scores:
        print(
            f"Random policy: mean score {fmean(scores):.2f}, deviation {pstdev(scores):.2f}, over "
            f"{len(scores)} episodes of {finished_steps / len(scores):.0f} steps on average"
        )
    else:
        print(
            f"Random policy: score {score:g} in {steps:,} steps, and the episode had not ended. "
            "If it never does, set max_episode_steps."
        )
