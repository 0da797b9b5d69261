"""Config files: reading ours and other tools', and writing the resolved one."""

import ast
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from briskrl.core.errors import InputError
from briskrl.settings.layers import Config, Layer
from briskrl.storage.formats import FORMAT, require_readable

MOST_BYTES = 64 * 1024
_PYTHON = "$python"  # marks an environment argument that TOML has no type for


@dataclass(frozen=True)
class Unsaved:
    """Stands for an object that was passed from Python, which a config file can only describe."""

    description: str


@contextmanager
def _opened(name: str | os.PathLike[str]) -> Iterator[tuple[Path, bytes]]:
    """Gives any fault in reading it the file's name."""
    path = Path(name).expanduser()
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise InputError(f"a config file may be up to {MOST_BYTES // 1024} kB.")
        yield path, content
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def read(name: str | os.PathLike[str], section: str | None = None) -> Config:
    with _opened(name) as (path, content):
        if path.suffix.lower() == ".json":
            from briskrl.settings import sections

            config = sections.read(content.decode("utf-8-sig"), section)
        elif section is not None:
            raise InputError("only a .json file has sections for --section to pick from.")
        elif path.suffix.lower() in (".yaml", ".yml"):
            from briskrl.settings.joyrl import reader as joyrl

            config = joyrl.read(content)
        else:
            config = _read_toml(content.decode("utf-8-sig"))
    config.layer.origin = f"{path}: "
    config.notes = [f"{path}: {note}" for note in config.notes]
    return config


def read_table(name: str | os.PathLike[str]) -> Layer:
    """A TOML file with something for each of some settings."""
    with _opened(name) as (path, content):
        table = Layer(tomllib.loads(content.decode("utf-8-sig")))
    return Layer(table.values, origin=f"{path}: ")


def _read_toml(text: str) -> Config:
    table = tomllib.loads(text)
    for key in [key for key in table if key.strip().lower() in ("format", "env_args")]:
        table[key.strip().lower()] = table.pop(key)
    require_readable(table.pop("format", FORMAT))
    env_args = table.pop("env_args", {})
    if not isinstance(env_args, dict):
        raise InputError(
            "env_args must be a table: a line [env_args], with the arguments below it."
        )
    if not isinstance(table.get("env", ""), str):
        raise InputError('env must be text, such as "CartPole-v1".')
    return Config(Layer(table, env_args={key: _load(value) for key, value in env_args.items()}))


def _load(value: Any) -> Any:
    if not (isinstance(value, dict) and _PYTHON in value):
        return value
    try:
        return ast.literal_eval(value[_PYTHON])
    except (ValueError, SyntaxError, TypeError, MemoryError):
        return Unsaved(str(value[_PYTHON]))


def require_saved(env_args: dict[str, Any]) -> None:
    for key, value in env_args.items():
        if isinstance(value, Unsaved):
            raise InputError(
                f"the environment's argument {key} was {value.description:.60}, which a config "
                "file can't hold. Give it again, with --env-arg or env_args."
            )


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(inner) for key, inner in value.items())
    return (
        all(map(_is_plain, value))
        if type(value) is list
        else type(value) in (str, int, float, bool)
    )


def to_toml(values: dict[str, Any], env_args: dict[str, Any]) -> str:
    table = {key: "none" if value is None else value for key, value in values.items()}
    return tomli_w.dumps(table | ({"env_args": _save_all(env_args)} if env_args else {}))


def as_saved(env_args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as they would be read back from a config file."""
    return {key: _load(value) for key, value in _save_all(env_args).items()}


def _save_all(env_args: dict[str, Any]) -> dict[str, Any]:
    room = MOST_BYTES // 2 // max(len(env_args), 1)  # so that the file can be read again
    return {key: _save(value, room) for key, value in env_args.items()}


def _save(value: Any, room: int) -> Any:
    saved = value if _is_plain(value) else {_PYTHON: repr(value)}
    fits = len(tomli_w.dumps({"value": saved}).encode()) <= room
    return saved if fits else {_PYTHON: f"<a large {type(value).__name__}>"}
