"""A run folder never makes code run by itself, so `eval` must be given the names of any."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from briskrl.core import secrets
from briskrl.envs import sources
from briskrl.envs.wrappers import WrapperLike, is_stock
from briskrl.settings.layers import split_arguments
from briskrl.system.processes import command_line
from briskrl.system.user_code import is_from_python

_UNNAMED = "file.py:Name"


def code_names(env: str, wrappers: Sequence[WrapperLike]) -> dict[str, list[str]]:
    """By the flag that takes them."""
    return {
        "--env": [env] * sources.runs_own_code(env),
        "--wrapper": [] if all(map(is_stock, wrappers)) else [*map(str, wrappers)],
    }


def names_beside(encoder: object, env_args: Mapping[str, Any]) -> dict[str, list[str]]:
    """What a config file can't hold: a custom encoder, and secrets."""
    own, held_out = split_arguments({k: v for k, v in env_args.items() if secrets.is_secret(k, v)})
    return {
        "--encoder": [] if encoder is None else [getattr(encoder, "name", _UNNAMED)],
        "--env-arg": [f"{key}={secrets.HIDDEN}" for key in own],
        "--eval-env-arg": [f"{key}={secrets.HIDDEN}" for key in held_out],
    }


def command_with(words: Sequence[str], names: dict[str, list[str]]) -> str:
    words = ["briskrl", *words]
    for flag, each in names.items():
        for name in each:
            words += [flag, _UNNAMED if is_from_python(name) else name]
    return command_line(words)


def eval_command(run: Path, names: dict[str, list[str]]) -> str:
    return command_with(["eval", str(run)], names)
