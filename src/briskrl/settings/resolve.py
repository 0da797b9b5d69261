"""Lays the preset, a config file and the caller's own settings over one another."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.definition import Algorithm
from briskrl.core import secrets
from briskrl.core.errors import InputError, unknown
from briskrl.envs import wrappers
from briskrl.envs.adapters.atari.ids import AtariSettings
from briskrl.envs.sources import name_of
from briskrl.settings import algorithms, preset, sb3_names, values
from briskrl.settings.algorithms import annotations, built_in_annotations
from briskrl.settings.layers import Layer, split_arguments
from briskrl.settings.schema import (
    GROUPS,
    PRESETS,
    SHAPING,
    AgentsSettings,
    Limits,
    NetSettings,
    Settings,
)
from briskrl.settings.traits import CAUSES, YOU, Width, cheapness_of, fit_width, length_of
from briskrl.system import user_code

# These pick the rest, so they are read first.
_NAMES = ("env", "eval_env", "wrappers", "algo", "preset")
FILES = ("init_from", "demonstrations")
"""The settings that name files. They are made absolute, so that a saved config works anywhere."""
NAMING = ("env", "eval_env", "wrappers", "env_list", *FILES)
"""The settings that name code or files. A folder's word is never taken for them."""
HORIZONS = {"horizon": "steps", "horizon_seconds": "s"}  # with their units
_USUAL_BUDGET = 1_000_000  # steps, if no table gives one
AUTO, RACED = "auto", ("ppo", "sac", "dqn")
_ONE = Width()


def _last_word(layers: Sequence[Layer], key: str, default: str) -> tuple[Any, str]:
    """The value of `key`, and the origin of the layer that gave it."""
    for layer in reversed(layers):
        if key in layer.values:
            return layer.values[key], layer.origin
    return default, ""


def _checked(layer: Layer, algorithm: Algorithm) -> dict[str, Any]:
    known, result = annotations(algorithm.settings), {}
    for key, value in layer.values.items():
        try:
            if key not in known:
                if owners := [name for name in BUILT_IN if key in built_in_annotations(name)]:
                    raise InputError(
                        f"{key} is a setting of {', '.join(owners)}, not {algorithm.name}."
                    )
                if advice := sb3_names.advice(key, known):
                    raise InputError(f"unknown setting {key!r}. {advice}")
                raise unknown("setting", key, known)
            if key not in _NAMES:
                result[key] = values.convert(key, value, known[key])
        except InputError as error:
            raise InputError(f"{layer.origin}{error}") from None
    if result.get("steps"):
        result.setdefault("horizon", result["steps"])
    for key, cleared in algorithm.settings.clears.items():
        if key in result:
            result.setdefault(cleared, None)
    return result


def _allowed(layers: Sequence[Layer], is_asked: bool) -> list[str]:
    """The algorithms that `auto` may choose from: those that have all of the user's settings.

    Unless it `is_asked` for, a preset or a config file means PPO, since it was written for that.
    """
    given = {key for layer in layers for key, value in layer.values.items() if value is not None}
    is_settled = "preset" in given or any(layer.origin for layer in layers)
    if given & {*FILES} or (is_settled and not is_asked):
        return [RACED[0]]
    own = given - algorithms.SHARED.keys()
    fits = [name for name in RACED if not own or own <= built_in_annotations(name).keys()]
    return fits or [RACED[0]]


class Request:
    """What the user asked for, checked as far as it can be without the environment."""

    def __init__(self, layers: Sequence[Layer], definition: Algorithm | None = None) -> None:
        """A `definition` stands in for the one that the layers name, which is then not imported."""
        self.layers = layers
        self.names_algo = any("algo" in layer.values for layer in layers)
        algo, origin = _last_word(layers, "algo", default=AUTO)
        self.raced: list[str] = []  # the algorithms that may race, if there is a choice
        if algorithms.name_of(algo) == AUTO:
            algo, *others = allowed = _allowed(layers, is_asked=self.names_algo)
            self.raced = allowed if others else []
        self.algo = algorithms.name_of(algo)
        try:
            self.definition = definition or algorithms.find(algo)
        except InputError as error:
            raise InputError(f"{origin}{error}") from None
        named, origin = _last_word(layers, "preset", default=PRESETS[0])
        self.preset = str(named).strip().lower()
        if self.preset not in PRESETS:
            raise InputError(f"{origin}{unknown('preset', self.preset[:80], PRESETS)}")
        given, origin = _last_word(layers, "wrappers", default="none")
        try:
            self.wrappers = wrappers.listed(given)
        except InputError as error:
            raise InputError(f"{origin}{error}") from None
        self.env: Any = None
        named, _ = _last_word(layers, "eval_env", default="none")
        self.eval_env: Any = None if str(named).strip().lower() == "none" else named
        self.env_args: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        self.given: set[str] = set()  # the settings that were named, and not derived
        # For a run that is resumed: what stands in for the preset, but for the `revisited` keys.
        self.inherited: dict[str, Any] | None = None
        self.revisited: set[str] = set()
        self.from_parent: dict[str, Any] = {}  # what shapes the policy that it starts from
        self._keeps_budget = any(layer.keeps_budget for layer in layers)
        self.implied = {key: value for layer in layers for key, value in layer.implied.items()}
        self.action_counts = [pair for layer in layers for pair in layer.action_counts]
        for layer in layers:
            if self.env not in (None, layer.values.get("env", self.env)):
                self.values.pop("env_list", None)  # it went with the environment that is replaced
            self.env = layer.values.get("env", self.env)
            self.env_args |= layer.env_args
            self.values |= _checked(layer, self.definition)
            self.given -= {"horizon"} if layer.values.get("steps") else set()
            self.given |= set(layer.values)
        secrets.remember(self.env_args)
        for key in FILES:
            if self.values.get(key):
                self.values[key] = user_code.absolute_if_there(self.values[key])

    @property
    def label(self) -> str:
        """For a folder's name."""
        return AUTO if self.raced else self.definition.name

    def variant(self, values: Mapping[str, Any]) -> "Request":
        """With the algorithm in `values`. Their other settings yield to the user's."""
        own = {key: value for key, value in values.items() if key != "algo"}
        variant = Request([Layer(own), *self.layers, Layer({"algo": values["algo"]})])
        variant.given, variant.values = self.given, variant.values | self.values
        return variant

    def take_shape_of(self, parent: Layer) -> None:
        """Adopts the settings without which the weights of that saved run would mean nothing."""
        keys = {*SHAPING, *self.definition.settings.shaping}
        # A setting that is newer than the parent had no effect on it, as its default has none.
        own, net = self.definition.settings, NetSettings()
        values = {key: getattr(own, key) for key in own.shaping}
        values |= {"feedback": net.feedback, "cover_edges": net.cover_edges}
        values |= dict.fromkeys(("critic_inputs", "entities"))
        values |= {key: value for key, value in parent.values.items() if key in keys}
        self.from_parent = _checked(Layer(values, parent.origin), self.definition)

    def require_env(self) -> Any:
        if self.env is None:
            raise InputError("name an environment, such as CartPole-v1 or PongDeterministic-v4.")
        return self.env

    def if_competitive(self, env: str, traits: list[str], width: Width) -> dict[str, Any]:
        """The settings that would be otherwise, had the game been known to be competitive."""
        fresh = copy.copy(self)
        fresh.inherited = None
        plain, rivals = (
            fresh.resolve(env, [*traits, *each], width) for each in ((), ("competitive",))
        )
        before = plain.flat()
        return {key: value for key, value in rivals.flat().items() if value != before[key]}

    @property
    def length(self) -> float:
        """Of the budget that the user gave; see `length_of`."""
        return length_of(self._horizons())

    def _horizons(self) -> dict[str, Any]:
        """The ends of the schedules, as far as the user's own settings say."""
        ends = {key: self.values[key] for key in HORIZONS if key in self.values}
        if not ends and self.values.get("seconds"):
            ends["horizon_seconds"] = self.values["seconds"]
        return {"horizon": None} | ends if ends.get("horizon_seconds") else ends

    def resolve(self, env: str, traits: list[str], width: Width = _ONE) -> Settings:
        idle = () if "atari" in traits else AtariSettings.__struct_fields__
        idle = tuple(key for key in idle if not (key == "screen" and "doom" in traits))
        for key in idle:
            if key in self.values:
                raise InputError(f"{key} is a setting for Atari games, and {env} is not one.")
        if not width.agents:
            for key in self.values.keys() & AgentsSettings.__struct_fields__:
                raise InputError(f"{key} is a setting for several agents, and {env} has one.")
            idle += AgentsSettings.__struct_fields__
        given = self.from_parent | self.values
        is_competitive = given.get("self_play", "competitive" in traits)
        traits = [trait for trait in traits if trait != "competitive"]
        traits += ["competitive"] * is_competitive + _traits_of(given)
        defaults = preset.defaults(self.preset, self.definition, traits)
        usual = {key: default.value for key, default in defaults.items()} | self.implied
        budget = usual.get("budget", _USUAL_BUDGET)
        ends = {"horizon": usual.get("horizon", budget)} | self._horizons()
        defaults = preset.defaults(self.preset, self.definition, traits, length_of(ends))
        if self.preset == PRESETS[0]:
            fitted = fit_width({key: default.value for key, default in defaults.items()}, width)
            cause = "agents" if width.agents else "batch"
            defaults |= {key: preset.Default(value, cause) for key, value in fitted.items()}
            # With convolutions or a memory, it is learning that makes a step dear.
            if width.is_compiled and not {"board", "image", "recurrent"} & {*traits}:
                cheapness = cheapness_of(ends, width.step_seconds)
                defaults |= preset.for_cheap_steps(self.definition, defaults, cheapness)
        if "asymmetric" in traits:
            defaults["critic_inputs"] = preset.Default(("critic",), "asymmetric")
        if is_competitive:
            defaults["self_play"] = preset.Default(True, "competitive")
        usual = {key: default.value for key, default in defaults.items()} | self.implied
        budget = usual.pop("budget", _USUAL_BUDGET)
        origin = f"the defaults of {self.definition.name}: "
        base = {"horizon": budget} | _checked(Layer(usual, origin), self.definition)
        if self.inherited is not None:
            base = {key: base[key] for key in self.revisited & set(base)} | self.inherited
        merged = base | given | self._horizons()
        if size := width.batch_size:
            if given.get("num_envs", size) != size:
                raise InputError(
                    f"num_envs is {given['num_envs']}, but {env} makes a batch of {size}. Leave "
                    "num_envs out, and give the batch its size, as by --env-arg num_envs=N."
                )
            merged["num_envs"] = size
        limits = {limit for limit in Limits.__struct_fields__ if merged.get(limit) is not None}
        if not limits or (self._keeps_budget and limits == {"target"}):
            merged["steps"] = budget
        if merged.get("max_episode_steps") and "eval_max_steps" not in self.values:
            merged["eval_max_steps"] = merged["max_episode_steps"]
        merged |= {"env": env, "algo": self.algo, "preset": self.preset}
        merged["eval_env"] = self.eval_env and name_of(self.eval_env)
        merged["wrappers"] = tuple(map(wrappers.name_of, self.wrappers)) or None
        parts: dict[str, Any] = {
            name: group(**{key: merged[key] for key in group.__struct_fields__ if key in merged})
            for name, group in GROUPS.items()
        }
        own = self.definition.settings
        parts["algorithm"] = own(
            **{f.name: merged[f.name] for f in dataclasses.fields(own) if f.name in merged}
        )
        fixed = {"budget", *given, *self.implied, *(self.inherited or ())}
        chosen = {key: trait for key, (_, trait) in defaults.items() if trait and key not in fixed}
        sources = dict.fromkeys(base, f"the {self.preset} preset")
        sources |= {key: f"chosen since {CAUSES[trait]}" for key, trait in chosen.items()}
        sources |= dict.fromkeys(self.given, YOU)
        return Settings(
            self.definition,
            **parts,
            env_args=self.env_args,
            idle=idle,
            chosen=chosen,
            sources=sources,
            is_batch=bool(width.batch_size or width.is_compiled),
            is_compiled=width.is_compiled,
            slots=max(width.agents, 1),
        )


def _traits_of(given: Mapping[str, Any]) -> list[str]:
    """Those that follow from the user's own settings."""
    clones = given.get("demonstrations") and given.get("cloning_updates", 1)
    holds = {"recurrent": given.get("memory"), "pretrained": given.get("init_from") or clones}
    return [trait for trait, does in holds.items() if does]


def saved_candidate(values: Mapping[str, Any]) -> dict[str, Any]:
    """A race's settings, from a folder. They may name no code and no file."""
    plain = Layer(dict(values)).values
    named = [key for key in NAMING if key in plain]
    if named or plain.get("algo") not in RACED:
        raise InputError(f"a race's saved settings are malformed: see {[*named, 'algo'][0]}.")
    return plain


def for_evaluation(saved: Layer) -> Request:
    """A saved run's settings without its algorithm's, which a trained policy has no use for."""
    shared = {key: value for key, value in saved.values.items() if key in algorithms.SHARED}
    # It may be evaluated on a batch of another size.
    for key in ("num_envs", "env_list", "eval_env"):
        shared.pop(key, None)
    layer = dataclasses.replace(saved, values=shared | {"preset": PRESETS[0]})
    request = Request([layer], definition=algorithms.find(RACED[0]))
    request.inherited, request.env_args = {}, split_arguments(request.env_args)[0]
    return request
