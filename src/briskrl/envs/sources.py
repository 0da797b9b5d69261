"""Finds what the user named: an id, `file.py:Name`, `module:name`, a class or a factory."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from briskrl.core.errors import InputError, unknown
from briskrl.envs.adapters.agents import ids as agents_ids
from briskrl.envs.adapters.atari import ids as atari_ids
from briskrl.envs.adapters.batched import libraries, raw_rewards
from briskrl.envs.adapters.doom import scenarios as doom_scenarios
from briskrl.envs.adapters.single.raw_rewards import of_observations, with_raw_rewards
from briskrl.envs.families import family_of
from briskrl.envs.isolation import Isolated
from briskrl.envs.spaces.supported import require_space
from briskrl.envs.wrappers import WrapperLike, put_on
from briskrl.system import process_state, user_code
from briskrl.system.user_code import blaming, import_module, is_from_python
from briskrl.system.watchdog import watched

GymEnv = gymnasium.Env[Any, Any]
Factory = Callable[..., Any]
EnvLike = str | Factory

_IN_USE = "_briskrl_in_use"


def name_of(env: EnvLike) -> str:
    if isinstance(env, str):
        return env
    if isinstance(env, Named):
        return env.name
    if family_of(env) or not callable(env):
        raise InputError(
            f"got an object of type {type(env).__name__} for the environment. Pass its id, "
            "its class or a function that makes one: training needs several."
        )
    return user_code.object_name(env)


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


def sendable(spec: EnvSpec) -> EnvSpec:
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        # A worker has another __main__, so it needs the class itself.
        creator: Any = load_env_creator(spec.entry_point)
        spec = dataclasses.replace(spec, entry_point=creator)
    return spec


def _from_registry(spec: EnvSpec) -> Factory:
    # These two wrappers would cost every step something. `briskrl check` does their job.
    spec = dataclasses.replace(sendable(spec), order_enforce=False)
    return functools.partial(gymnasium.make, spec, disable_env_checker=True)


@dataclasses.dataclass
class Named:
    """Code by its name. A worker that is sent this imports it for itself, unless it is `found`."""

    name: str
    found: Factory | None = None

    def find(self) -> Factory:
        return find(self.name) if self.found is None else self.found

    def __post_init__(self) -> None:
        self.name = user_code.absolute(self.name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.find()(*arguments, **keywords)


@dataclasses.dataclass
class Maker:
    """Makes an instance as its author's script would, from arguments that no other has touched."""

    factory: Factory
    arguments: dict[str, Any]
    folder: Path | None = None  # that its module moved to, as it was imported
    wrappers: tuple[Factory, ...] = ()

    def __call__(self) -> Any:
        factory = self.factory.find() if isinstance(self.factory, Named) else self.factory
        if self.folder:
            os.chdir(self.folder)
        given: tuple[Any, ...] = ()
        named = self.arguments
        if isinstance(factory, functools.partial):
            given, named = factory.args, factory.keywords | named
            factory = factory.func
        env = factory(*_copied(given), **_copied(named))
        return put_on(env, self.wrappers) if self.wrappers and hasattr(env, "close") else env


def _copied(value: Any) -> Any:
    """What can't be copied, such as a connection, is shared. So is a method, with its object."""
    if type(value) is dict:
        return {key: _copied(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    try:
        return value if callable(value) else copy.deepcopy(value)
    except Exception:  # copying runs the user's own code, which may raise anything
        return value


def resolve(
    env: EnvLike, arguments: dict[str, Any], wrappers: Sequence[WrapperLike] = ()
) -> Factory | atari_ids.Game | doom_scenarios.Scenario:
    """Returns a factory that can be sent to a worker, or else a game."""
    source = _resolve(env, arguments)
    if not wrappers:
        return source
    if not isinstance(source, Maker):
        raise InputError(
            f"{env} is played straight on its emulator, with no Gymnasium environment to wrap. "
            "Use its settings, or name a function of your own that calls gymnasium.make."
        )
    for name in (wrapper for wrapper in wrappers if isinstance(wrapper, str)):
        if is_from_python(name):
            raise InputError(f"the wrapper {name} came from Python: name it, as file.py:Name.")
        find(name)
    return dataclasses.replace(source, wrappers=tuple(map(as_code, wrappers)))


def as_code(given: EnvLike) -> Factory:
    return Named(given) if isinstance(given, str) else given


def _resolve(
    env: EnvLike, arguments: dict[str, Any]
) -> Maker | atari_ids.Game | doom_scenarios.Scenario:
    if isinstance(env, Named) and env.found is None:
        env = env.name
    if not isinstance(env, str):
        return Maker(env, arguments)
    if is_from_python(env):
        raise InputError(f"the environment {env} came from Python: name it, as file.py:Name.")
    if env.endswith(".py"):
        raise InputError(f"name the class or function too, as in {env}:MyEnv.")
    if names_code(env):
        find(env)
        module = import_module(env.rpartition(":")[0])
        return Maker(Named(env), arguments, folder=user_code.FOLDERS.get(module.__name__))

    id = env.removeprefix("ale_py:")
    spec = gymnasium.registry.get(id)
    maker = spec.entry_point if spec else None
    if spec and not (atari_ids.is_ale(maker) or doom_scenarios.is_registered(maker)):
        return Maker(_from_registry(spec), arguments)
    if game := atari_ids.parse(id, arguments):
        return game
    if scenario := doom_scenarios.parse(env, arguments):
        return (
            Maker(_from_registry(scenario), arguments)
            if isinstance(scenario, EnvSpec)
            else scenario
        )
    if factory := agents_ids.registered(env):
        return Maker(factory, arguments)
    if os.path.isfile(config := Path(env, "config.toml")):  # noqa: PTH113 (Path raises on a long name)
        raise InputError(
            f"{env} is a run folder, and not an environment. For its settings, give "
            f"--config {config}. To go on training it, add --out {env}."
        )
    known = [*gymnasium.registry, *atari_ids.all_ids(), *doom_scenarios.bundled()]
    raise InputError(f"{unknown('environment', env, known)} Name your own as file.py:Name.")


def runs_own_code(name: str) -> bool:
    """Whether it names code that a run folder may not ask for by itself."""
    is_own = names_code(name) and not agents_ids.is_stock(name)
    return is_own or doom_scenarios.has_engine_arguments(name)


def names_file(name: str) -> bool:
    return names_code(name) or doom_scenarios.is_file(name)


def is_stock(name: EnvLike) -> bool:
    """Whether it is the id of one of Gymnasium's own, whose habits are known."""
    spec = gymnasium.registry.get(name) if isinstance(name, str) else None
    return spec is not None and str(spec.entry_point).startswith("gymnasium.envs.")


@watched
def make(factory: Factory, name: str, seed: int, parts: tuple[str, ...] | None = None) -> Any:
    """`seed` is for the global generators. `parts` are as `Isolated` has them; by default, all."""
    with blaming(f"making {name}"), process_state.borrowed(seed):
        try:
            env = factory()
        except gymnasium.error.DependencyNotInstalled as error:
            extras = (extra for extra in ("box2d", "mujoco") if extra in str(error).lower())
            advice = "".join(f" Install briskrl's `{extra}` extra." for extra in extras)
            raise InputError(f"making {name} failed: {error}.{advice}") from error
        if (family := family_of(env)) == "batch":
            return raw_rewards.attach(libraries.adapted(env), make_again=factory)
        own = process_state.take(process_state.all_parts())
    if not family:
        raise InputError(
            f"{name} made a {type(env).__name__}, which is not a gymnasium.Env, a VectorEnv, an "
            "SB3 VecEnv or a PettingZoo environment."
        )
    if family == "agents":
        _claim(env, name)
        return env
    for space in ("observation_space", "action_space"):
        require_space(getattr(env, space, None), f"the `{space}` of {name}")
    _claim(env, name)
    env = with_raw_rewards(env)
    return env if parts == () else Isolated(env, own, parts or ())


def _claim(env: Any, name: str) -> None:
    if getattr(env.unwrapped, _IN_USE, None) == id(env.unwrapped):
        raise InputError(f"{name} returns the same environment each time. It must make a new one.")
    setattr(env.unwrapped, _IN_USE, id(env.unwrapped))


def normalizers(env: GymEnv) -> str | None:
    """A warning about wrappers that keep running statistics of observations, if it has any."""
    if not (names := of_observations(env)):
        return None
    return (
        f"the environment is wrapped in {' and '.join(names)}. A wrapper's running statistics are "
        "not saved with the policy, and each instance has its own, so a saved policy sees other "
        "numbers than it trained on. Take the wrapper off: normalize_observations=true does its "
        "job."
    )
