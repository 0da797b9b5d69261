"""Packs a worker's job with the user's own code, for a machine that doesn't have their files."""

import functools
import io
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec, load_env_creator

from briskrl.envs import sources

_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Where a name stands for code, sends the code."""
        if isinstance(value, sources.Named):
            return type(value), (value.name, value.find())
        if isinstance(value, EnvSpec) and isinstance(value.entry_point, str):
            fields = vars(value) | {"entry_point": load_env_creator(value.entry_point)}
            return functools.partial(EnvSpec, value.id), (), fields
        return super().reducer_override(value)


def _is_users(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or module.__name__.partition(".")[0] in ("briskrl", "__main__"):
        return False
    return "site-packages" not in file and not any(map(Path(file).is_relative_to, _INSTALLED))


def dumps(job: object) -> bytes:
    """Installed packages go by name, so every node needs them. All other modules go whole."""
    modules = [m for name, m in list(sys.modules.items()) if _is_users(m) and m.__name__ == name]
    modules = [m for m in modules if m.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(file := io.BytesIO()).dump(job)
        return file.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
