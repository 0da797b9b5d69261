"""Packs a worker's job with the user's own code, for a machine that doesn't have their files."""

import functools
import importlib.util
import io
import sys
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec, load_env_creator

from briskrl.core.user_code import is_users
from briskrl.envs import sources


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
