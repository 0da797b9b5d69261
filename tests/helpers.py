import csv
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean

import numpy as np

import briskrl
from briskrl.algorithms.team import Team
from briskrl.core.arrays import allocate, of_policy
from briskrl.core.rollout import Rollout
from briskrl.run.plan.candidates import entrants
from briskrl.run.plan.layout import Layout
from briskrl.run.plan.specify import specify, survey
from briskrl.run.train.workers import start_pool
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import Request

TASKS = str(Path(__file__).with_name("tasks.py"))
COMMAND = [sys.executable, "-m", "briskrl"]


def spec_for(env, env_args=None, **settings):
    with ExitStack() as stack:
        layer = Layer({"algo": "ppo"} | settings | {"env": env}, env_args=env_args or {})
        return specify(request := Request([layer]), None, survey(request, stack))


def field_for(env, **settings):
    with ExitStack() as stack:
        request = Request([Layer(settings | {"env": env})])
        return entrants(request, None, survey(request, stack))


def collect(run_spec, engine="compiled", workers=0, rounds=1, parameters=None):
    """The last of `rounds` rollouts of a policy that doesn't learn, and that policy's agent."""
    layout = Layout(cores=2, engine=engine, workers=workers)
    agent = run_spec.agent(layout)
    with closing(start_pool([(run_spec, layout)])) as pool:
        for _ in range(rounds):
            for actor in range(pool.size):
                pool.order(actor, parameters or agent.parameters())
            done = sorted((pool.next() for _ in range(pool.size)), key=lambda result: result[0])
    pieces = [Rollout(run_spec.policy, arrays) for _, arrays, _ in done]
    for piece, (_, _, report) in zip(pieces, done, strict=True):
        piece.episodes = report.episodes
    run = run_spec.settings.run
    rollout = Rollout.empty(run_spec.policy, run.rollout_length, run.num_envs)
    rollout.join(pieces)
    return rollout, agent


def rollouts_of(run_spec, rounds, numbers=None):
    """Yields the first agent and each policy's rollout, of policies that don't learn."""
    team = Team([run_spec.agent(Layout(1), policy=k) for k in range(len(run_spec.policies))])
    numbers = numbers or list(range(run_spec.settings.run.num_envs))
    with closing(run_spec.actor("compiled", numbers)) as actor:
        arrays = allocate(actor.shapes())
        for name, array in team.parameters().items():
            arrays[name][:] = array
        each = [Rollout(spec, of_policy(k, arrays)) for k, spec in enumerate(run_spec.policies)]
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
