import csv
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean

import numpy as np

import briskrl
from briskrl.algorithms.team import Team
from briskrl.core.arrays import allocate
from briskrl.core.policies import of_policy
from briskrl.core.rollout import Rollout
from briskrl.run.layout import Layout
from briskrl.run.prepare import specify
from briskrl.run.workers import start_pool
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import Request

TASKS = str(Path(__file__).with_name("tasks.py"))
COMMAND = [sys.executable, "-m", "briskrl"]


def recipe_for(env, env_args=None, **settings):
    with ExitStack() as stack:
        request = Request([Layer(settings | {"env": env}, env_args=env_args or {})])
        return specify(request, None, stack)[0]


def collect(recipe, engine="compiled", workers=0, rounds=1, parameters=None):
    """The last of `rounds` rollouts of a policy that doesn't learn, and that policy's agent."""
    layout = Layout(cores=2, engine=engine, workers=workers)
    agent = recipe.agent(layout)
    with closing(start_pool(recipe, layout)) as pool:
        for _ in range(rounds):
            for actor in range(pool.size):
                pool.order(actor, parameters or agent.parameters())
            done = sorted((pool.next() for _ in range(pool.size)), key=lambda result: result[0])
    pieces = [Rollout(recipe.spec, arrays) for _, arrays, _ in done]
    for piece, (_, _, report) in zip(pieces, done, strict=True):
        piece.episodes = report.episodes
    run = recipe.settings.run
    rollout = Rollout.empty(recipe.spec, run.rollout_length, run.num_envs)
    rollout.join(pieces)
    return rollout, agent


def rollouts_of(recipe, rounds, numbers=None):
    """Yields the first agent and each policy's rollout, of policies that don't learn."""
    team = Team([recipe.agent(Layout(1), policy=k) for k in range(len(recipe.specs))])
    numbers = numbers or list(range(recipe.settings.run.num_envs))
    with closing(recipe.actor("compiled", numbers)) as actor:
        arrays = allocate(actor.shapes())
        for name, array in team.parameters().items():
            arrays[name][:] = array
        each = [Rollout(spec, of_policy(k, arrays)) for k, spec in enumerate(recipe.specs)]
        for _ in range(rounds):
            each[0].episodes = actor.work(arrays).episodes
            yield team.first, each


def rows(run, *, timings=True):
    with Path(run, "episodes.csv").open(newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    return table if timings else [row | {"Wall-Clock Time": ""} for row in table]


def column(run, name):
    return np.array([float(row[name]) for row in rows(run) if row[name]])


def greedy_score(run, env, episodes=60, **options):
    policy, scores = briskrl.load(run, **options), []
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        policy.reset()
        score, done = 0.0, False
        while not done:
            mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
            observation, reward, *ends, info = env.step(policy.act(observation, mask=mask))
            score, done = score + reward, any(ends)
        scores.append(score)
    return fmean(scores)


def python(code, *arguments, **options):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
