"""DFP on Doom. The variable BATTLE names D3_battle.cfg, with its map beside it."""

import json
import multiprocessing
import os
import random
import time
from pathlib import Path

from benchmarks.harness import Result, evaluate, traced
from briskrl.envs.adapters.doom import scenarios as doom_scenarios
from briskrl.envs.adapters.doom.engine import Engine
from briskrl.system.machine import usable_cores

_SECONDS, _BATTLE_SECONDS = 6, 45 * 60
_WHOLE_EPISODE = 525  # steps


def _bare_rate(name: str) -> float:
    """The engine alone: random buttons, with each frame drawn and none read."""
    engine = Engine(doom_scenarios.parse(name, {}))
    game, chance = engine.game, random.Random(0)
    buttons = range(game.get_available_buttons_size())
    steps, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _SECONDS:
        game.make_action([chance.random() < 0.5 for _ in buttons], 4)
        steps += 1
        if game.is_episode_finished() or not steps % _WHOLE_EPISODE:
            game.new_episode()
    engine.close()
    return steps / elapsed


def _bare(name: str) -> float:
    with multiprocessing.get_context("spawn").Pool(usable_cores()) as pool:
        return sum(pool.map(_bare_rate, [name] * usable_cores()))


def doom_battle() -> Result:
    if not (name := os.environ.get("BATTLE")):
        return {"skipped": "BATTLE names no D3_battle.cfg"}
    before = _bare(name)
    run = traced(name, "--algo", "dfp", "--seconds", _BATTLE_SECONDS)
    bare = (before + _bare(name)) / 2
    rate = json.loads(Path(run["out"], "summary.json").read_text())["steps_per_second"]
    played = evaluate(run, 50)
    return run | {
        "env": Path(name).name,
        "rate": rate,
        "bare_rate": bare,
        "share_of_bare": rate / bare,
        **{key: played[key] for key in ("mean", "final")},
    }


def doom_goals() -> Result:
    """One agent, and the ammunition that it has left under each goal. It starts with 26."""
    run = traced("defend_the_center", "--algo=dfp", "--set=random_goals=positive", "--steps=200000")
    return run | {
        name: evaluate(run, 50, f"--goal={name}=1")["final"] for name in ("ammo", "frags")
    }
