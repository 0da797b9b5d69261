"""Brings a worker what it needs of the user's script: its code, arguments and registered ids."""

import functools
import importlib.util
import io
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from briskrl.envs import sources
from briskrl.envs.adapters.atari.ids import is_ale
from briskrl.envs.adapters.doom.scenarios import is_registered as is_doom
from briskrl.system.user_code import is_users


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Where a name stands for code, sends the code."""
        if isinstance(value, sources.Named):
            return type(value), (value.name, value.find())
        if isinstance(value, EnvSpec) and _names_users_code(value):
            fields = vars(value) | {"entry_point": load_env_creator(str(value.entry_point))}
            return functools.partial(EnvSpec, value.id), (), fields
        return super().reducer_override(value)


def _names_users_code(spec: EnvSpec) -> bool:
    """An installed package goes by name, and is not imported for an id that nobody makes."""
    if not isinstance(spec.entry_point, str):
        return False
    name = spec.entry_point.partition(":")[0]
    top = PathFinder.find_spec(name.partition(".")[0])
    return is_users(
        sys.modules.get(name) or (importlib.util.module_from_spec(top) if top else None)
    )


def dumps(job: object) -> bytes:
    """Installed packages go by name, so every node needs them. All other modules go whole."""
    named = (m for name, m in list(sys.modules.items()) if is_users(m) and m.__name__ == name)
    sent_whole = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    modules = [module for module in named if module.__name__ not in sent_whole]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(job)
        return file.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


@dataclass(frozen=True)
class Surroundings:
    argv: list[str]
    registered: list[EnvSpec]

    @classmethod
    def here(cls) -> "Surroundings":
        registered = []
        for spec in list(gymnasium.registry.values()):
            if not (is_ale(spec.entry_point) or is_doom(spec.entry_point)):
                # One that can't be sent may well be of no use to this run.
                with suppress(Exception):
                    cloudpickle.dumps(spec := sources.sendable(spec))
                    registered.append(spec)
        return cls(list(sys.argv), registered)

    def adopt(self) -> None:
        sys.argv[:] = self.argv
        for spec in self.registered:
            gymnasium.registry.setdefault(spec.id, spec)
        # The user's modules may register the same ids again, as they are imported here.
        warnings.filterwarnings("ignore", ".*Overriding environment")
