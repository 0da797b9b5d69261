"""What presets may know of a task: its traits, and any width that it brings."""

import math
from typing import Any, NamedTuple

# The presets' tables are laid in this order, so a later one wins.
TRAITS = {
    "batch": "it is a batch, with a width of its own",
    "agents": "it has several agents",
    "competitive": "one side's gain is another's loss",
    "continuous": "it has continuous actions",
    "unbounded": "its actions have no bounds",
    "few_inputs": "it shows fewer than 8 numbers",
    "sparse": "in a brief trial, no reward or ending told one state from another",
    "needs_persistence": "rewards are sparse, and random moves went further when they were held",
    "loose_bounds": "in a brief trial, noise as wide as its actions' bounds drowned the reward",
    "paid_at_end": "in a brief trial, an episode's ending was worth far more than its other steps",
    "goals": "it has goals",
    "brief_games": "in a brief trial, an agent acted at most 50 times in a game",
    "recurrent": "the network has a memory",
    "image": "it shows images",
    "board": "its agents see a small board",
    "atari": "it is an Atari game",
    "atari_screen": "it shows an Atari screen",
    "deterministic": "the game has no chance in it",
    "atari_target": "it has a target, which a short schedule reaches soonest",
    "deterministic_target": "it has a target, in a game that varies only in how it starts",
    "atari_hours": "its budget is at least 5 million steps, or half an hour",
    "waits": "left alone, the game comes to a standstill",
    "no_frameskip": "it skips no frames",
    "doom": "it is a Doom scenario",
    "living_costs": "each step costs, so an ending is a success",
    "pretrained": "it starts from a trained policy",
}

YOU = "set by you"
"""The source of a setting that the user gave."""


_SHORTEST_ON_POLICY, _SHORTEST_OFF_POLICY = 16, 2  # rollouts
_ROWS_OF_REPLAY = 256


class Width(NamedTuple):
    batch_size: int | None = None
    agents: int = 0


def fit_width(preset: dict[str, Any], width: Width) -> dict[str, Any]:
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
