"""Fits a preset to an environment that brings its own width: a batch, or several agents."""

import math
from typing import Any, NamedTuple

_SHORTEST_ON_POLICY, _SHORTEST_OFF_POLICY = 16, 2  # rollouts
_ROWS_OF_REPLAY = 256


class Width(NamedTuple):
    batch_size: int | None = None
    agents: int = 0


def fit(preset: dict[str, Any], width: Width) -> dict[str, Any]:
    """The changes that keep a rollout near the number of steps that the preset was tuned for.

    Where it must be larger, minibatches and the budget each take the square root of the growth.
    """
    if not {"num_envs", "rollout_length"} <= preset.keys():
        return {}
    envs, length = preset["num_envs"], preset["rollout_length"]
    if width.agents:
        return {"num_envs": max(round(envs / width.agents), min(envs, 2))}
    if not width.batch_size:
        return {}
    has_replay = "replay_steps" in preset or "heatup_steps" in preset
    shortest = min(length, _SHORTEST_OFF_POLICY if has_replay else _SHORTEST_ON_POLICY)
    changes = {"rollout_length": max(round(length * envs / width.batch_size), shortest)}
    growth = width.batch_size * changes["rollout_length"] / (envs * length)
    factor = 2 ** round(math.log2(growth) / 2)
    grown = ("budget",) if has_replay else ("budget", "minibatch_size")
    changes |= {key: preset[key] * factor for key in grown if key in preset and factor > 1}
    if preset.get("replay_steps", math.inf) < _ROWS_OF_REPLAY * width.batch_size:
        changes["replay_steps"] = _ROWS_OF_REPLAY * width.batch_size
    return changes
