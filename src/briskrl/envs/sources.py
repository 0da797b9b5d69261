"""Finds what the user named: an id, `file.py:Name`, `module:name`, a class or a factory."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from briskrl.core.errors import InputError, unknown
from briskrl.core.user_code import FROM_PYTHON, blaming, import_module, is_from_python
from briskrl.envs.atari import ids as atari_ids
from briskrl.envs.doom import scenarios as doom_scenarios

GymEnv = gymnasium.Env[Any, Any]
Factory = Callable[..., Any]
EnvLike = str | Factory

_IN_USE = "_briskrl_in_use"


def name_of(env: EnvLike) -> str:
    if isinstance(env, str):
        return env
    if isinstance(env, gymnasium.Env) or not callable(env):
        raise InputError(
            f"got an object of type {type(env).__name__} for the environment. Pass its id, "
            "its class or a function that makes one: training needs several."
        )
    inner = getattr(env, "func", env)
    return f"<{FROM_PYTHON}{getattr(inner, '__name__', type(inner).__name__).strip('<>')}>"


def names_code(name: str) -> bool:
    """Whether opening `name` would import something that it chooses."""
    return ":" in name.removeprefix("ale_py:") and not doom_scenarios.is_file(name)


def find(name: str) -> Factory:
    """The class or function that `file.py:Name` or `module:name` names."""
    location, _, attribute = name.rpartition(":")
    if not location:
        raise InputError(f"{name!r} should be file.py:Name or module:name.")
    module = import_module(location)
    found = getattr(module, attribute, None)
    if callable(found):
        return found  # type: ignore[no-any-return]
    if attribute in gymnasium.registry:  # Gymnasium's own "module:Id-v0"
        return _from_registry(gymnasium.registry[attribute])
    names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
    raise unknown(f"name in {location}:", attribute, names)


def _from_registry(spec: EnvSpec) -> Factory:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        # A worker has another __main__, so it needs the class itself.
        creator: Any = load_env_creator(spec.entry_point)
        spec = dataclasses.replace(spec, entry_point=creator)
    # These two wrappers would cost every step something. `briskrl check` does their job.
    spec = dataclasses.replace(spec, order_enforce=False)
    return functools.partial(gymnasium.make, spec, disable_env_checker=True)


@dataclasses.dataclass
class Named:
    """Code by its name. A worker that is sent this imports it for itself, unless it is `found`."""

    name: str
    found: Factory | None = None

    def find(self) -> Factory:
        return find(self.name) if self.found is None else self.found

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.find()(*arguments, **keywords)


def resolve(
    env: EnvLike, arguments: dict[str, Any]
) -> Factory | atari_ids.Game | doom_scenarios.Scenario:
    """Returns a factory that can be sent to a worker, or else a game."""
    if not isinstance(env, str):
        return functools.partial(env, **arguments)
    if is_from_python(env):
        raise InputError(f"the environment {env} came from Python: name it, as file.py:Name.")
    if env.endswith(".py"):
        raise InputError(f"name the class or function too, as in {env}:MyEnv.")
    if names_code(env):
        find(env)
        return functools.partial(Named(env), **arguments)

    id = env.removeprefix("ale_py:")
    spec = gymnasium.registry.get(id)
    maker = spec.entry_point if spec else None
    if spec and not (atari_ids.is_ale(maker) or doom_scenarios.is_registered(maker)):
        return functools.partial(_from_registry(spec), **arguments)
    if game := atari_ids.parse(id, arguments):
        return game
    if scenario := doom_scenarios.parse(env, arguments):
        return scenario
    known = [*gymnasium.registry, *atari_ids.all_ids(), *doom_scenarios.bundled()]
    raise unknown("environment", env, known)


def make(factory: Factory, name: str) -> GymEnv:
    with blaming(f"making {name}"):
        try:
            env = factory()
        except gymnasium.error.DependencyNotInstalled as error:
            advice = " Install briskrl's `box2d` extra." if "box2d" in str(error).lower() else ""
            raise InputError(f"making {name} failed: {error}.{advice}") from error
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise InputError(f"{name} is a vector environment. Give a single one, and set num_envs.")
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{name} made a {type(env).__name__}, which is not a gymnasium.Env.")
    for space in ("observation_space", "action_space"):
        if not isinstance(getattr(env, space, None), gymnasium.Space):
            raise InputError(f"{name} needs a `{space}` attribute from gymnasium.spaces.")
    if getattr(env.unwrapped, _IN_USE, None) == id(env.unwrapped):
        raise InputError(f"{name} returns the same environment each time. It must make a new one.")
    setattr(env.unwrapped, _IN_USE, id(env.unwrapped))
    return env
