"""A state tree in a safetensors file: arrays as tensors, and all else as JSON in its metadata."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from briskrl.core.arrays import Arrays, State
from briskrl.core.errors import InputError
from briskrl.runs import files

FORMAT = 1
_ARRAY = "$array"


def write(path: Path, state: State) -> None:
    arrays: Arrays = {}

    def lift(node: Any, name: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[name[1:]] = np.ascontiguousarray(node)
            return {_ARRAY: name[1:]}
        if isinstance(node, dict):
            return {key: lift(value, f"{name}/{key}") for key, value in node.items()}
        if isinstance(node, list):
            return [lift(value, f"{name}/{index}") for index, value in enumerate(node)]
        return node

    metadata = {"format": str(FORMAT), "state": json.dumps(lift(state, ""))}
    files.replace(path, safetensors.numpy.save(arrays, metadata))


def read(path: Path, only: str | None = None) -> State:
    """Reads the whole tree, or `only` one of its top branches."""
    try:
        with safetensors.safe_open(path, "numpy") as file:

            def lower(node: Any) -> Any:
                if isinstance(node, dict):
                    if _ARRAY in node:
                        return file.get_tensor(node[_ARRAY])
                    return {key: lower(value) for key, value in node.items()}
                return [lower(value) for value in node] if isinstance(node, list) else node

            metadata = file.metadata()
            if (version := int(metadata["format"])) > FORMAT:
                raise InputError(f"{path} has format {version}: it needs a newer briskrl.")
            tree = json.loads(metadata["state"])
            state: State = lower(tree[only] if only else tree)
            return state
    except InputError:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        KeyError,
        TypeError,
        ValueError,
        RecursionError,
    ) as error:
        raise InputError(f"{path} is not a whole briskrl checkpoint: {error}") from error
