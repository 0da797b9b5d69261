"""What one source of settings has to say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from briskrl.core.errors import InputError

HELD_OUT = "eval_env."
"""Among `env_args`, it marks the held-out environment's. So all are saved and checked alike."""


def for_held_out(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    return {f"{HELD_OUT}{key}": value for key, value in (arguments or {}).items()}


def split_arguments(env_args: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The training environment's, and those that were given for the held-out one."""
    held_out = {k.removeprefix(HELD_OUT): v for k, v in env_args.items() if k.startswith(HELD_OUT)}
    return {k: v for k, v in env_args.items() if not k.startswith(HELD_OUT)}, held_out


@dataclass
class Layer:
    """Settings from one source. `origin` starts any message about them."""

    values: dict[str, Any]
    origin: str = ""
    env_args: dict[str, Any] = field(default_factory=dict)
    # How many actions a file says that each of its environments has.
    action_counts: list[tuple[str, int]] = field(default_factory=list)
    # What the source's authors took for granted. It is laid over the preset, as defaults are.
    implied: dict[str, Any] = field(default_factory=dict)
    keeps_budget: bool = False  # whether the preset's budget of steps applies beside its target

    def __post_init__(self) -> None:
        spelt = {str(k).strip().lower().replace("-", "_"): v for k, v in self.values.items()}
        if len(spelt) < len(self.values):
            raise InputError(f"{self.origin}a setting is given twice, in two spellings.")
        self.values = spelt


def layer_of(
    settings: Mapping[str, Any] | None, env_args: Mapping[str, Any] | None, **named: Any
) -> Layer:
    """From a function's arguments. Those that are `named` win, unless they are None."""
    given = {key: value for key, value in named.items() if value is not None}
    return Layer(dict(settings or {}) | given, env_args=dict(env_args or {}))


@dataclass
class Test:
    """A file's request to score a saved run, and not to train."""

    run: str | None
    episodes: int


@dataclass
class Config:
    layer: Layer
    notes: list[str] = field(default_factory=list)
    test: Test | None = None
    prefers_cuda: bool = False  # a GPU is asked for, but the CPU will do
