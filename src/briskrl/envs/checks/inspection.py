"""Prints what an environment looks like to the trainer, and finds what is wrong with it."""

import warnings
from collections.abc import Callable
from contextlib import closing
from statistics import fmean, pstdev
from time import perf_counter

from briskrl.core.errors import InputError, RunError
from briskrl.core.protocols import Environment
from briskrl.core.secrets import scrubbed
from briskrl.core.specs import PolicySpec
from briskrl.envs.adapters.agents.trial import try_agents
from briskrl.envs.adapters.batched.vector import FirstCopy
from briskrl.envs.adapters.single.raw_rewards import has_running_statistics
from briskrl.envs.checks import step_cost
from briskrl.envs.checks.compiled import try_compiled
from briskrl.envs.checks.contract import Inspector
from briskrl.envs.checks.interference import DISTURBED, disturb_each_other
from briskrl.envs.checks.random_play import RandomPlay
from briskrl.envs.checks.step_cost import StepCost
from briskrl.envs.probe import EnvProbe
from briskrl.envs.results import RAW_SCORE
from briskrl.envs.spaces.codecs import Codec, spec_without_network
from briskrl.envs.task import Task

_SECONDS, _STEPS, _EPISODES = 3.0, 5000, 100
_MASK_PLACES = "observation['action_mask'], env.action_masks() or info['action_mask']"


def inspect(probe: EnvProbe, task: Task) -> list[str]:
    """Returns each breach of the environment's contract."""
    if task.agent_map:
        return _try(lambda: _check_agents(probe, task))
    if task.batch_size:
        mode = task.reset_mode.value if task.reset_mode else "unknown"
        print(f"A batch of {task.batch_size:,}, with the reset mode {mode}")
        if task.altered_scores:
            print(f"Its scores are not raw: they are {task.altered_scores}")
    spec = spec_without_network(task.interface)
    print(f"Observation space: {probe.observation_space}")
    print(f"Action space: {probe.action_space}")
    seen = " and ".join(f"{part.dtype} {part.shape}" for part in spec.parts)
    print(f"The network sees: {seen}", flush=True)

    if task.is_doom:
        print(f"Game variables: {', '.join(task.interface.variables or ['none'])}")
    if probe.warning:
        print(f"Warning: {probe.warning}")
    if task.batch_size:
        return _try(lambda: _play(task.make(probe.env), spec))
    breaches = [] if probe.is_game else _check_contract(probe, task)
    try:
        with probe.observed():
            cost = _play(task.make(probe.env), spec)
        breaches += _try(lambda: _play_copies(probe, task)) if probe.is_compiled else []
        breaches += [] if probe.is_stock else _try_a_second(probe, task, spec, cost)
    except Exception:
        if not breaches:
            raise
        print("Random play can't be scored until the problems below are mended.")
    return breaches


def _try(play: Callable[[], object]) -> list[str]:
    """A batch, or a game of several agents, is played up to its first breach."""
    try:
        play()
    except (InputError, RunError) as error:
        return [str(error)]
    return []


def _play_copies(probe: EnvProbe, task: Task) -> None:
    rate = 1 / try_compiled(task, probe.env)
    print(f"Compiled: {rate:,.0f} steps per second on each core, as training steps it")


def _check_agents(probe: EnvProbe, task: Task) -> None:
    env = task.make_agents(probe.env)
    agent_map = env.agent_map
    print(f"Agents, {'in turns' if env.is_turn_based else 'in parallel'}:")
    for policy in range(len(agent_map.interfaces)):
        names = [agent_map.names[agent] for agent in agent_map.agents_of(policy)]
        seen, moves = probe.agents[names[0]]
        print(
            f"  {', '.join(names):.300}\n    Observation space: {seen}\n    Action space: {moves}"
        )
    trial = try_agents(env, task.name)
    print(f"Speed: {1 / step_cost.measure_agents(env, task.name).seconds:,.0f} actions per second")
    if trial.is_competitive:
        print(f"It is competitive, with {len(trial.sides)} sides, so it trains by self-play.")
    if scores := trial.scores:
        print(
            f"Random policy: mean score {fmean(scores):.2f}, deviation {pstdev(scores):.2f}, over "
            f"{len(scores)} episodes. A score is the mean of the agents' returns."
        )
    if env.breach:
        raise InputError(env.breach)


def _check_contract(probe: EnvProbe, task: Task) -> list[str]:
    inspector, started = Inspector(probe.env, task.interface), perf_counter()
    with warnings.catch_warnings(action="ignore"):
        for step, _ in enumerate(inspector.play(0)):
            if step >= _STEPS or perf_counter() > started + _SECONDS:
                break
        if not has_running_statistics(probe.env):  # which make two plays of one seed differ
            inspector.check_seeding()
    inspector.ask_gymnasium()
    if inspector.has_seen_mask:
        print("Action mask: found")
    elif task.interface.pointed:
        print(f"Action mask: none, so the rows of {task.interface.pointed.name} count as legal")
    elif Codec(task.interface).actions.choices:
        print(f"Action mask: none in {_MASK_PLACES}, so every action counts as legal")
    for note in inspector.notes:
        print(f"Note: {scrubbed(note)}")
    return list(inspector.breaches.values())


def _try_a_second(probe: EnvProbe, task: Task, spec: PolicySpec, cost: StepCost) -> list[str]:
    try:
        second = task.make(seed=1)
    except InputError as error:
        print(f"Note: a second instance can't be opened ({error}). Train with --set num_envs=1.")
        return []
    with closing(second):
        first = task.make(probe.env)
        if disturb_each_other(first, second, spec, task.name, cost.seconds, longest=None):
            fix = "Keep each one's state to itself, or train with --set num_envs=1."
            return [f"{DISTURBED}.\n    Fix: {fix}"]
    return []


def _play(env: Environment, spec: PolicySpec) -> StepCost:
    cost = step_cost.measure(env, spec, "the environment")
    scores: list[float] = []
    steps, finished_steps, score, deadline = 0, 0, 0.0, perf_counter() + _SECONDS
    env.seed(0)
    play = RandomPlay(env, spec)
    with play.blaming("the environment"):
        for move in play:
            steps, score = steps + bool(move.episode_step), score + move.reward
            if move.last:
                scores.append(env.report().get(RAW_SCORE, score))
                score, finished_steps = 0.0, steps
            if len(scores) == _EPISODES or perf_counter() > deadline:
                break
    whose = "the whole batch" if isinstance(env, FirstCopy) else "one environment"
    print(f"Speed: {1 / cost.seconds:,.0f} steps per second, for {whose}")
    if scores:
        print(
            f"Random policy: mean score {fmean(scores):.2f}, deviation {pstdev(scores):.2f}, over "
            f"{len(scores)} episodes of {finished_steps / len(scores):.0f} steps on average"
        )
    else:
        score = env.report().get(RAW_SCORE, score)
        print(
            f"Random policy: score {score:g} in {steps:,} steps, and the episode had not ended. "
            "If it never does, set max_episode_steps."
        )
    return cost
