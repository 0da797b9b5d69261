"""Lays the preset, a config file and the caller's own settings over one another."""

import functools
import tomllib
from collections.abc import Iterable, Sequence
from importlib import resources
from typing import Any

import msgspec

from briskrl.core.errors import InputError, unknown
from briskrl.envs.atari.ids import AtariSettings
from briskrl.settings import values
from briskrl.settings.layers import Layer
from briskrl.settings.schema import ALGORITHMS, PRESETS, Limits, Settings, groups

_NAMES = ("env", "algo", "preset")  # these pick the rest, so they are read first


@functools.cache
def annotations(algo: str) -> dict[str, Any]:
    return {
        f.name: f.type for group in groups(algo).values() for f in msgspec.structs.fields(group)
    }


def _choice(layers: Sequence[Layer], key: str, kind: str, options: Iterable[str]) -> str:
    """The last word on `key`; the first option is the default."""
    for layer in reversed(layers):
        if key in layer.values:
            if (name := str(layer.values[key]).strip().lower()) not in options:
                raise InputError(f"{layer.origin}{unknown(kind, name[:80], options)}")
            return name
    return next(iter(options))


def _checked(layer: Layer, algo: str) -> dict[str, Any]:
    known, result = annotations(algo), {}
    for key, value in layer.values.items():
        try:
            if key not in known:
                if owners := [other for other in ALGORITHMS if key in annotations(other)]:
                    raise InputError(f"{key} is a setting of {', '.join(owners)}, not {algo}.")
                raise unknown("setting", key, known)
            if isinstance(value, str) and value.strip().lower() != "none":
                if key in ("env_list", "measurements"):
                    value = [name.strip() for name in value.split(",")]  # their case matters
                elif key == "goal":
                    value = values.weights(value.split(","))
            if key not in _NAMES:
                result[key] = values.convert(key, value, known[key])
        except InputError as error:
            raise InputError(f"{layer.origin}{error}") from None
    if result.get("steps"):
        result.setdefault("horizon", result["steps"])
    if "epsilon_fraction" in result:
        result.setdefault("epsilon_steps", None)
    return result


class Request:
    """What the user asked for, checked as far as it can be without the environment."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        for layer in layers:
            spelt = {str(k).strip().lower().replace("-", "_"): v for k, v in layer.values.items()}
            if len(spelt) < len(layer.values):
                raise InputError(f"{layer.origin}a setting is given twice, in two spellings.")
            layer.values = spelt
        self.algo = _choice(layers, "algo", "algorithm", ALGORITHMS)
        self.preset = _choice(layers, "preset", "preset", PRESETS)
        self.env: Any = None
        self.env_args: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        self.given: set[str] = set()  # the settings that were named, and not derived
        # For a run that is resumed: what stands in for the preset, but for the `revisited` keys.
        self.inherited: dict[str, Any] | None = None
        self.revisited: set[str] = set()
        self.action_counts = [pair for layer in layers for pair in layer.action_counts]
        for layer in layers:
            if self.env not in (None, layer.values.get("env", self.env)):
                self.values.pop("env_list", None)  # it went with the environment that is replaced
            self.env = layer.values.get("env", self.env)
            self.env_args |= layer.env_args
            self.values |= _checked(layer, self.algo)
            self.given -= {"horizon"} if layer.values.get("steps") else set()
            self.given |= set(layer.values)

    def require_env(self) -> Any:
        if self.env is None:
            raise InputError("name an environment, such as CartPole-v1 or PongDeterministic-v4.")
        return self.env

    def resolve(self, env: str, traits: list[str]) -> Settings:
        idle = () if "atari" in traits else AtariSettings.__struct_fields__
        idle = tuple(key for key in idle if not (key == "screen" and "doom" in traits))
        for key in idle:
            if key in self.values:
                raise InputError(f"{key} is a setting for Atari games, and {env} is not one.")
        preset = _preset(self.preset, self.algo, traits)
        budget = preset.pop("budget")
        base = {"horizon": budget} | _checked(Layer(preset), self.algo)
        if self.inherited is not None:
            base = {key: base[key] for key in self.revisited & set(base)} | self.inherited
        merged = base | self.values
        if all(merged.get(limit) is None for limit in Limits.__struct_fields__):
            merged["steps"] = budget
        if merged.get("max_episode_steps") and "eval_max_steps" not in self.values:
            merged["eval_max_steps"] = merged["max_episode_steps"]
        merged |= {"env": env, "algo": self.algo, "preset": self.preset}
        parts: dict[str, Any] = {
            name: group(**{key: merged[key] for key in group.__struct_fields__ if key in merged})
            for name, group in groups(self.algo).items()
        }
        return Settings(**parts, env_args=self.env_args, idle=idle)


def _preset(name: str, algo: str, traits: list[str]) -> dict[str, Any]:
    """For no trait and then each in turn: the table under `all`, and then the algorithm's."""
    data = tomllib.loads((resources.files(__package__) / "presets" / f"{name}.toml").read_text())
    if algo not in data:
        raise InputError(f"the {name} preset has no settings for {algo}. Choose from: fast, paper.")
    merged: dict[str, Any] = {}
    for trait in (None, *traits):
        for owner in (data.get("all", {}), data[algo]):
            table = owner.get(trait, {}) if trait else owner
            if isinstance(table, dict):
                merged |= {
                    key: value for key, value in table.items() if not isinstance(value, dict)
                }
    shared = {"budget", *annotations(algo)}
    return {key: value for key, value in merged.items() if key in shared or key not in data["all"]}
