"""Gives each library's batch the interface of Gymnasium's VectorEnv."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from briskrl.core.errors import InputError, short_repr
from briskrl.envs.families import is_a, layers

MOST_ENVS = 65_536


class FromSB3(VectorEnv[Any, Any, Any]):
    """Stable-Baselines3 gives an info for each copy. Only those that matter are read."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": ["rgb_array"]}

    def __init__(self, venv: Any) -> None:
        self._venv = venv
        *_, self._inner = layers(venv)
        self.num_envs, self.render_mode = venv.num_envs, venv.render_mode
        self.single_observation_space = venv.observation_space
        self.single_action_space = venv.action_space
        with suppress(NotImplementedError):  # a user's own VecEnv may have no copies to ask
            if venv.has_attr("action_masks"):
                self.action_masks = lambda: venv.env_method("action_masks")

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._venv.seed(seed)
        return self._venv.reset(), _masks(self._inner.reset_infos)

    def step(self, actions: Any) -> Any:
        result = self._venv.step(actions)
        if len(result) != 4 or not all(len(part) == self.num_envs for part in result[2:]):
            raise InputError(
                f"`step` returned {short_repr(result)}, and not (observations, rewards, dones, "
                f"infos) for {self.num_envs} environments."
            )
        observations, rewards, dones, infos = result
        dones, truncated = np.asarray(dones, bool), np.zeros(self.num_envs, bool)
        infos, info = list(infos), dict[str, Any]()
        for index in np.flatnonzero(dones).tolist():
            final = dict(infos[index])
            truncated[index] = final.pop("TimeLimit.truncated", False)
            if "terminal_observation" in final:
                self._add_info(info, {"final_obs": final.pop("terminal_observation")}, index)
            self._add_info(info, {"final_info": final}, index)
            infos[index] = self._inner.reset_infos[index]
        return observations, rewards, dones & ~truncated, truncated, info | _masks(infos)

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self._venv.env_method(name, *args, **kwargs)

    def render(self) -> Any:
        return self._venv.get_images()

    def close_extras(self, **options: Any) -> None:
        self._venv.close()


def _masks(infos: list[Mapping[str, Any]]) -> dict[str, Any]:
    has_masks = "action_mask" in infos[0]
    return {"action_mask": [info.get("action_mask") for info in infos]} if has_masks else {}


def as_vector_env(env: Any, name: str) -> Any:
    """Refuses one whose spaces, size or manner of stepping can't be used."""
    if is_a(env, "stable_baselines3", "VecEnv"):
        env = FromSB3(env)
    for space in ("single_observation_space", "single_action_space"):
        if not isinstance(attribute(env, space), gymnasium.Space):
            raise InputError(f"{name} needs a `{space}` attribute from gymnasium.spaces.")
    count = attribute(env, "num_envs")
    if not (isinstance(count, int | np.integer) and 1 <= count <= MOST_ENVS):
        raise InputError(f"`num_envs` of {name} is {count!r}. The range is 1 to {MOST_ENVS:,}.")
    if is_envpool(env):
        if attribute(env, "is_async"):
            raise InputError(f"{name} is an asynchronous pool. Leave its batch_size out.")
        if attribute(env, "config").get("max_num_players", 1) > 1:
            raise InputError(f"{name} is a pool with several players. Use PettingZoo for those.")
    return env


def attribute(env: Any, name: str) -> Any:
    """From the outermost layer that has it, or None."""
    return next((getattr(layer, name) for layer in layers(env) if hasattr(layer, name)), None)


def is_envpool(env: Any) -> bool:
    return any(is_a(layer, "envpool", "EnvPoolMixin") for layer in layers(env))


def reset_mode(env: Any) -> AutoresetMode:
    """One that doesn't say has Gymnasium's default. Other libraries' batches reset at once."""
    usual = AutoresetMode.NEXT_STEP if isinstance(env, VectorEnv) else AutoresetMode.SAME_STEP
    mode = (attribute(env, "metadata") or {}).get("autoreset_mode", usual)
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise InputError(
            f'metadata["autoreset_mode"] is {mode!r}, and not a gymnasium.vector.AutoresetMode.'
        ) from None
