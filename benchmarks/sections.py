"""Each section of the config.json that SECTIONS names, on Pong: to 10, in 45 minutes of a core."""

import json
import os
from pathlib import Path

from benchmarks.atari import PONG
from benchmarks.cores import on_each_core
from benchmarks.harness import Result, evaluate, fresh_folder, train

_NAMES = ("a3c", "r2d2", "apex", "impala")
_SECONDS, _TARGET, _PONG_ACTIONS = 45 * 60, 10, 6


def _section(config: str, name: str) -> Result:
    """Its actors stay as many as they were, since they share the processes that there are."""
    section = json.loads(Path(config).read_text())[name]
    actors = section["num_actors"]
    section |= {"env": [PONG] * actors, "available_action": [_PONG_ACTIONS] * actors}
    section["model_output"] = max(section["model_output"], _PONG_ACTIONS)
    (on_pong := Path(fresh_folder(), "config.json")).write_text(json.dumps({name: section}))
    run = train("--config", on_pong, "--section", name, "--seconds", _SECONDS, "--target", _TARGET)
    return run | {"fresh": evaluate(run, episodes=30)["mean"]}


def sections() -> Result:
    if not (config := os.environ.get("SECTIONS")):
        return {"skipped": "SECTIONS names no config.json"}
    runs = on_each_core(_section, [(config, name) for name in _NAMES])
    return {name: runs[config, name] for name in _NAMES}
