"""A run folder never makes code run by itself, so `eval` must be given the names of any."""

from collections.abc import Sequence
from pathlib import Path

from briskrl.core.processes import command_line
from briskrl.core.user_code import is_from_python
from briskrl.envs import sources
from briskrl.envs.doom import scenarios as doom_scenarios
from briskrl.envs.wrappers import WrapperLike, is_stock


def code_names(env: str, wrappers: Sequence[WrapperLike]) -> dict[str, list[str]]:
    """By the flag that takes them."""
    return {
        "--env": [env] * (sources.runs_own_code(env) or doom_scenarios.has_engine_arguments(env)),
        "--wrapper": [] if all(map(is_stock, wrappers)) else [*map(str, wrappers)],
    }


def eval_command(run: Path, names: dict[str, list[str]]) -> str:
    words = ["briskrl", "eval", str(run)]
    for flag, each in names.items():
        for name in each:
            words += [flag, "file.py:Name" if is_from_python(name) else name]
    return command_line(words)
