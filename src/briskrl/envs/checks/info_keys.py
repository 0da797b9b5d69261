"""Whether an environment's `info` has the keys that are to be added up, and what they come to."""

import math
from collections.abc import Iterator
from time import perf_counter

from briskrl.core.errors import InputError
from briskrl.core.rollout import SUM
from briskrl.envs.adapters.agents import trial
from briskrl.envs.adapters.agents.environment import MultiAgentEnv
from briskrl.envs.checks.random_play import RandomPlay
from briskrl.envs.results import RAW_SCORE
from briskrl.envs.spaces.codecs import spec_without_network
from briskrl.envs.task import AnyEnv, Task

_FLAT = 8  # episodes with the same cost
# A key may come only at an episode's end, or only with an event.
_EPISODES, _LEAST_STEPS, _MOST_STEPS, _MOST_SECONDS = 2, 5000, 100_000, 30.0


def _play(env: AnyEnv, task: Task) -> Iterator[tuple[set[str], bool]]:
    """Yields the keys so far, and whether an episode has just ended."""
    longest = task.rules.max_episode_steps
    if isinstance(env, MultiAgentEnv):
        owners = {f"{name}/" for name in env.agent_map.names}
        with trial.blaming(env, task.name):
            for _ in trial.random_play(env, longest):
                each = ((key, owner) for key in env.report() for owner in owners)
                yield (
                    {k.removeprefix(owner) for k, owner in each if k.startswith(owner)},
                    env.is_over,
                )
        return
    play = RandomPlay(env, spec_without_network(task.interface), longest)
    with play.blaming(task.name):
        for move in play:
            yield {key for key in env.report() if not key.startswith((SUM, RAW_SCORE))}, move.last


def try_sums(env: AnyEnv, task: Task) -> bool:
    """Refuses a key that never appears. Returns whether a limit was always broken, and alike."""
    keys, limits = task.rules.summed.keys, task.rules.cost_limits or {}
    sums = {key: set[float]() for key in limits}
    seen, episodes, deadline = set[str](), 0, perf_counter() + _MOST_SECONDS
    for steps, (shown, has_ended) in enumerate(_play(env, task)):
        seen |= shown
        if has_ended:
            report, episodes = env.report(), episodes + 1
            for key, own in sums.items():
                own.add(report.get(SUM + key, -math.inf))
        missing = [key for key in keys if key not in seen]
        may_be_flat = any(
            len(own) < 2 and limits[k] < max(own, default=math.inf) for k, own in sums.items()
        )
        is_enough = episodes >= _EPISODES and steps >= _LEAST_STEPS
        is_over = is_enough or steps >= _MOST_STEPS or perf_counter() > deadline
        if missing and is_over:
            has = f"It has: {', '.join(sorted(seen)):.500}." if seen else "It has no numbers."
            raise InputError(
                f"the info of {task.name} had no number under {missing[0]!r}, in {steps:,} steps "
                f"of random play. {has} If that key comes only with a rare event, give it as 0 on "
                "the other steps."
            )
        if not missing and (
            not may_be_flat or episodes >= _FLAT or steps >= _LEAST_STEPS or is_over
        ):
            break
    return may_be_flat and episodes > 1
