"""Config files: reading ours and other tools', and writing the resolved one."""

import ast
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from briskrl.core import secrets
from briskrl.core.errors import InputError
from briskrl.settings.layers import HELD_OUT, Config, Layer, for_held_out, split_arguments
from briskrl.storage.formats import FORMAT, require_readable

MOST_BYTES = 64 * 1024
_PYTHON = "$python"  # marks an environment argument that TOML has no type for
_ARGUMENTS = ("env_args", "eval_env_args")
_SECRET = "$secret"


@dataclass(frozen=True, slots=True)
class Unsaved:
    """Stands for an object that was passed from Python, which a config file can only describe."""

    description: str


@dataclass(frozen=True, slots=True)
class Secret(Unsaved):
    """Stands for a password or a key, of which a config file holds only a salted hash."""

    hash: str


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
    for key in [key for key in table if key.strip().lower() in ("format", *_ARGUMENTS)]:
        table[key.strip().lower()] = table.pop(key)
    require_readable(table.pop("format", FORMAT))
    for name in _ARGUMENTS:
        if not isinstance(table.get(name, {}), dict):
            raise InputError(
                f"{name} must be a table: a line [{name}], with the arguments below it."
            )
    env_args = table.pop("env_args", {}) | for_held_out(table.pop("eval_env_args", {}))
    for name in ("env", "eval_env"):
        if not isinstance(table.get(name, ""), str):
            raise InputError(f'{name} must be text, such as "CartPole-v1".')
    return Config(Layer(table, env_args={key: _load(value) for key, value in env_args.items()}))


def _load(value: Any) -> Any:
    if isinstance(value, dict) and _SECRET in value:
        return Secret("a secret", str(value[_SECRET]))
    if not (isinstance(value, dict) and _PYTHON in value):
        return value
    try:
        return ast.literal_eval(value[_PYTHON])
    except (ValueError, SyntaxError, TypeError, MemoryError):
        text = str(value[_PYTHON])
        return Unsaved(secrets.HIDDEN if secrets.is_secret("", text) else text)


def require_saved(env_args: dict[str, Any]) -> None:
    for key, value in env_args.items():
        if isinstance(value, Unsaved):
            own, name = key.removeprefix(HELD_OUT), "eval_" * key.startswith(HELD_OUT) + "env_arg"
            raise InputError(
                f"the environment's argument {key} was {value.description:.60}, which a config "
                f"file can't hold. Give it again, with --{name.replace('_', '-')} {own}=... or "
                f"{name}s."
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
    """`env_args` come from `as_saved`."""
    table = {key: "none" if value is None else value for key, value in values.items()}
    stored = {key: _stored(value) for key, value in env_args.items()}
    tables = zip(_ARGUMENTS, split_arguments(stored), strict=True)
    return tomli_w.dumps(table | {name: own for name, own in tables if own})


def as_saved(env_args: dict[str, Any], like: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The arguments as a config file holds them. A secret keeps the salt that it has in `like`."""
    room = MOST_BYTES // 2 // max(len(env_args), 1)  # so that the file can be read again

    def saved(key: str, value: Any) -> Any:
        if secrets.is_secret(key, value) and not isinstance(value, Unsaved):
            salt = getattr((like or {}).get(key), "hash", "")
            return Secret("a secret", secrets.salted_hash(key, value, salt))
        stored = _stored(value)
        fits = len(tomli_w.dumps({"value": stored}).encode()) <= room
        return _load(stored) if fits else Unsaved(f"<a large {type(value).__name__}>")

    return {key: saved(key, value) for key, value in env_args.items()}


def _stored(value: Any) -> Any:
    if isinstance(value, Secret):
        return {_SECRET: value.hash}
    if _is_plain(value):
        return value
    return {_PYTHON: value.description if isinstance(value, Unsaved) else repr(value)}
