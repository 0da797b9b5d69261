"""Each section of a config.json, on Pong, for 45 minutes. SECTIONS names the file."""

import json
import os
from pathlib import Path

from benchmarks.atari import PONG
from benchmarks.harness import Result, evaluate, fresh_folder, traced

_SECONDS, _PONG_ACTIONS = 45 * 60, 6


def _section(name: str, *sets: str) -> Result:
    """Its actors stay as many as they were, since they share the processes that there are."""
    if not (config := os.environ.get("SECTIONS")):
        return {"skipped": "SECTIONS names no config.json"}
    section = json.loads(Path(config).read_text())[name]
    actors = section["num_actors"]
    section |= {"env": [PONG] * actors, "available_action": [_PONG_ACTIONS] * actors}
    section["model_output"] = max(section["model_output"], _PONG_ACTIONS)
    (on_pong := Path(fresh_folder(), "config.json")).write_text(json.dumps({name: section}))
    words = ("--config", on_pong, "--section", name, "--seconds", _SECONDS)
    run = traced(*words, *(f"--set={each}" for each in sets))
    return run | {"set": sets, "fresh": evaluate(run, episodes=1)["mean"]}


def section_a3c() -> Result:
    return _section("a3c")


def section_impala() -> Result:
    return _section("impala")


def section_apex() -> Result:
    return _section("apex")


def section_r2d2() -> Result:
    return _section("r2d2")


def section_a3c_mended() -> Result:
    return _section("a3c", "normalize_observations=true")


def section_impala_mended() -> Result:
    return _section("impala", "normalize_observations=true", "optimizer_epsilon=1e-5")
