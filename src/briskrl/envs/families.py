"""Tells apart the families of environment, without importing their libraries."""

from collections.abc import Iterator
from typing import Any, Literal

import gymnasium
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from briskrl.envs.isolation import Isolated

Family = Literal["single", "batch", "agents"]
_HARMLESS = Isolated, OrderEnforcing, PassiveEnvChecker, TimeLimit


def is_a(env: object, package: str, name: str) -> bool:
    return any(
        kind.__name__ == name and kind.__module__.partition(".")[0] == package
        for kind in type(env).__mro__
    )


def is_turn_based(env: object) -> bool:
    return is_a(env, "pettingzoo", "AECEnv")


def family_of(env: Any) -> Family | None:
    if isinstance(env, type):
        return None
    if is_turn_based(env) or is_a(env, "pettingzoo", "ParallelEnv"):
        return "agents"
    if isinstance(env, gymnasium.vector.VectorEnv) or is_a(env, "stable_baselines3", "VecEnv"):
        return "batch"
    # Isaac Lab's and PufferLib's have the attributes of a VectorEnv, and are not one.
    inner = getattr(env, "unwrapped", env)
    if hasattr(inner, "num_envs") and hasattr(inner, "single_observation_space"):
        return "batch"
    return "single" if isinstance(env, gymnasium.Env) else None


def bare_compiled(env: Any) -> tuple[Any, int] | None:
    """The compiled environment within it and its time limit or 0, unless a wrapper alters it."""
    *outer, inner = layers(env)
    if not is_a(inner, "briskrl", "CompiledEnv") or any(type(x) not in _HARMLESS for x in outer):
        return None
    limits = [x._max_episode_steps for x in outer if isinstance(x, TimeLimit)]
    return inner, int(min(filter(None, [inner.max_episode_steps, *limits]), default=0))


def layers(env: Any) -> Iterator[Any]:
    """Each wrapper from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        yield from layers(env.env)
    elif is_a(env, "stable_baselines3", "VecEnvWrapper"):
        yield from layers(env.venv)
