"""Gives each library's batch the interface of Gymnasium's VectorEnv, and NumPy's arrays."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from briskrl.core.arrays import Array, Bools
from briskrl.core.errors import InputError, short_repr
from briskrl.envs.adapters.batched.envpool import pool_of, reseedable
from briskrl.envs.families import is_a, layers
from briskrl.envs.spaces.supported import require_space

MOST_ENVS = 65_536


class FromSB3(VectorEnv[Any, Any, Any]):
    """Stable-Baselines3 gives an info for each copy. It is passed on as a list."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": ["rgb_array"]}

    def __init__(self, venv: Any) -> None:
        self._venv = venv
        *_, self._inner = layers(venv)
        # Beneath SuperSuit's and EnvPool's adapters is a batch in Gymnasium's manner.
        self._is_native = is_a(self._inner, "stable_baselines3", "VecEnv")
        self.num_envs, self.render_mode = venv.num_envs, venv.render_mode
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        with suppress(NotImplementedError, AttributeError):  # it may have no copies to ask
            if venv.has_attr("action_masks"):
                self.action_masks = lambda: venv.env_method("action_masks")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._is_native:
            self._venv.seed(seed)
            return self._venv.reset(), list(self._inner.reset_infos)
        if not pool_of(self._venv):
            self._inner.reset(seed=seed)  # its adapter has no way to pass a seed on
        observations = self._venv.reset()
        adapter = [layer for layer in layers(self._venv) if "reset_infos" in vars(layer)][-1:]
        return observations, list(adapter[0].reset_infos) if adapter else []

    def step(self, actions: Any) -> Any:
        result = self._venv.step(actions)
        if len(result) != 4 or not all(len(part) == self.num_envs for part in result[2:]):
            raise InputError(
                f"`step` returned {short_repr(result)}, and not (observations, rewards, dones, "
                f"infos) for {self.num_envs} environments."
            )
        observations, rewards, dones, infos = result
        dones, truncated = flags("dones", np.asarray(dones)), np.zeros(self.num_envs, bool)
        infos = list(infos)
        for index in np.flatnonzero(dones).tolist():
            final = infos[index]
            truncated[index] = final.get("TimeLimit.truncated", False)
            first = self._inner.reset_infos[index] if self._is_native else final
            infos[index] = {**first, "final_info": final}
            if "terminal_observation" in final:
                infos[index]["terminal_observation"] = final["terminal_observation"]
        return observations, rewards, dones & ~truncated, truncated, infos

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self._venv.env_method(name, *args, **kwargs)

    def render(self) -> Any:
        return self._venv.get_images()

    def close_extras(self, **options: Any) -> None:
        self._venv.close()


def flags(name: str, values: Array) -> Bools:
    """NumPy would take any number but 0 for True, and a NaN too."""
    values = values.ravel()
    if values.dtype.kind != "b" and not (fits := (values == 0) | (values == 1)).all():
        index = fits.argmin()
        raise InputError(
            f"`{name}` of environment {index} is {values[index]}, but should be True or False."
        )
    return values.astype(bool)


def adapted(env: Any) -> Any:
    """A batch that has just been made, with what its library leaves out."""
    *wrappers, inner = layers(env)
    is_supersuit = any(kind.__module__.startswith("supersuit.") for kind in type(inner).__mro__)
    if is_supersuit and not hasattr(inner, "single_observation_space"):
        inner.single_observation_space = inner.observation_space
        inner.single_action_space = inner.action_space
        if wrappers and is_a(wrappers[-1], "stable_baselines3", "VecEnv"):
            _mark_time_limits(inner)
    return reseedable(env)


def _mark_time_limits(batch: Any) -> None:
    """SuperSuit's adapter for Stable-Baselines3 would pass them on as real endings."""
    step_wait = batch.step_wait

    def marked() -> Any:
        _, _, terminated, truncated, infos = result = step_wait()
        for index in np.flatnonzero(truncated).tolist():
            infos[index] = {**infos[index], "TimeLimit.truncated": not terminated[index]}
        return result

    batch.step_wait = marked


def as_vector_env(env: Any, name: str) -> Any:
    """Refuses one whose spaces, size or manner of stepping can't be used."""
    if is_a(env, "stable_baselines3", "VecEnv"):
        env = FromSB3(env)
    for space in ("single_observation_space", "single_action_space"):
        require_space(attribute(env, space), f"the `{space}` of {name}")
    count = attribute(env, "num_envs")
    if not (isinstance(count, int | np.integer) and 1 <= count <= MOST_ENVS):
        raise InputError(f"`num_envs` of {name} is {count!r}. The range is 1 to {MOST_ENVS:,}.")
    if pool_of(env):
        if attribute(env, "is_async"):
            raise InputError(f"{name} is an asynchronous pool. Leave its batch_size out.")
        if attribute(env, "config").get("max_num_players", 1) > 1:
            raise InputError(f"{name} is a pool with several players. Use PettingZoo for those.")
    return env


def attribute(env: Any, name: str) -> Any:
    """From the outermost layer that has it, or None."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def declared_reset_mode(env: Any) -> AutoresetMode | None:
    metadata = attribute(env, "metadata") or {}
    # ALE writes to the dict that VectorEnv shares with every subclass that has none of its own.
    is_shared = metadata is VectorEnv.metadata
    mode = attribute(env, "autoreset_mode") if is_shared else metadata.get("autoreset_mode")
    try:
        return None if mode is None else AutoresetMode(mode)
    except ValueError:
        raise InputError(
            f'metadata["autoreset_mode"] is {mode!r}, and not a gymnasium.vector.AutoresetMode.'
        ) from None


def usual_reset_mode(env: Any) -> AutoresetMode:
    """Gymnasium's default. Other libraries' batches reset at once."""
    return AutoresetMode.NEXT_STEP if isinstance(env, VectorEnv) else AutoresetMode.SAME_STEP


def _each_leaf(tree: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(tree, Mapping):
        return {key: _each_leaf(inner, convert) for key, inner in tree.items()}
    if isinstance(tree, tuple):
        # Gymnasium batches text as a tuple of strings, which is no branch of the tree.
        is_text = bool(tree) and isinstance(tree[0], str)
        return list(tree) if is_text else tuple(_each_leaf(inner, convert) for inner in tree)
    return convert(tree)


def device_of(tree: Any) -> Any:
    """That of its tensors, or None if it has none."""
    leaves: list[Any] = []
    _each_leaf(tree, leaves.append)
    return next((leaf.device for leaf in leaves if hasattr(leaf, "detach")), None)


def to_numpy(tree: Any) -> Any:
    return _each_leaf(tree, lambda x: x.detach().cpu().numpy() if hasattr(x, "detach") else x)


def to_device(tree: Any, device: Any) -> Any:
    """With no device, it stays in NumPy."""
    if device is None:
        return tree
    return _each_leaf(tree, lambda leaf: sys.modules["torch"].as_tensor(leaf, device=device))
