"""What presets may know of a task: its traits, its budget, and any width that it brings."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

# The presets' tables are laid in this order, so a later one wins.
TRAITS = {
    "board": "it shows a small grid",
    "agents": "it has several agents",
    "competitive": "one side's gain is another's loss",
    "continuous": "it has continuous actions",
    "needs_persistence": "rewards are sparse, and random moves went further when they were held",
    "brief_games": "in a brief trial, an agent acted at most 50 times in a game",
    "recurrent": "the network has a memory",
    "image": "it shows images",
    "goals": "it has goals",
    "atari": "it is an Atari game",
    "atari_screen": "it shows an Atari screen",
    "deterministic": "the game has no chance in it",
    "waits": "left alone, the game comes to a standstill",
    "no_frameskip": "it skips no frames",
    "doom": "it is a Doom scenario",
    "pretrained": "it starts from a trained policy",
}
CAUSES = TRAITS | {
    "batch": "it is a batch, with a width of its own",
    "asymmetric": "its observation has just the keys policy and critic",
    "cheap_steps": "its steps are cheap, and it will take many",
    "budget": "they suit its budget",
}
"""Why a preset may have chosen a value."""

YOU = "set by you"
"""The source of a setting that the user gave."""


_SHORTEST_ON_POLICY, _SHORTEST_OFF_POLICY = 16, 2  # rollouts
_ROWS_OF_REPLAY = 256
_SHORT_AND_LONG = {"horizon": (400_000, 5_000_000), "horizon_seconds": (100, 1500)}
_FEW_AND_MANY = 1_000_000, 32_000_000  # steps
_LEARNING_SECONDS = 1e-6  # for a step, when steps are many


def length_of(ends: Mapping[str, Any]) -> float:
    """Of a run's schedules: from 0 if they are short to 1 if they are long, on a log scale."""
    shares = [
        math.log(ends[key] / short) / math.log(long / short)
        for key, (short, long) in _SHORT_AND_LONG.items()
        if ends.get(key)
    ]
    return min(max(min(shares, default=0.0), 0.0), 1.0)


def between(short: Any, long: Any, length: float) -> Any:
    """Geometrically, unless it passes 0. Whole numbers stay round: 64 to 256 go in steps of 32."""
    if isinstance(short, list):
        return [between(a, b, length) for a, b in zip(short, long, strict=True)]
    is_geometric = short * long > 0
    value = short * (long / short) ** length if is_geometric else short + (long - short) * length
    if isinstance(short, float):
        return float(f"{value:.3g}")
    unit = max(math.gcd(short, long) // 2, 1)
    return round(value / unit) * unit


class Width(NamedTuple):
    batch_size: int | None = None
    agents: int = 0
    is_compiled: bool = False  # if so, it runs any number of copies as one batch
    step_seconds: float = 0.0  # of such a copy


def cheapness_of(ends: Mapping[str, Any], step_seconds: float) -> float:
    """From 0 to 1, on a log scale, by how many steps of a compiled environment the run will take.

    Only a budget of seconds makes it depend on the machine.
    """
    in_time = (ends.get("horizon_seconds") or math.inf) / (step_seconds + _LEARNING_SECONDS)
    few, many = _FEW_AND_MANY
    share = math.log(min(ends.get("horizon") or math.inf, in_time) / few) / math.log(many / few)
    return round(min(max(share, 0.0), 1.0), 1)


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
