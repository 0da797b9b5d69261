"""A state tree in a safetensors file: arrays as tensors, and all else as JSON in its metadata."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from briskrl.core.arrays import Array, Arrays, State
from briskrl.core.errors import MALFORMED, InputError
from briskrl.storage import files, formats

MOST_BYTES = 4 * 10**9
_ARRAY, _CHECKSUM, _ENTRIES = "$array", "crc32", "entries"


class Damaged(InputError):
    """The file is not as it was written. An older one may do in its place."""


def _checksum(array: Array) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _lift(node: Any, name: str, arrays: Arrays) -> Any:
    """Not a closure: one that calls itself keeps the arrays until garbage is collected."""
    if isinstance(node, np.ndarray):
        # A key may be any text: one with a slash can make two paths alike.
        name = name[1:].encode(errors="backslashreplace").decode()
        while name in arrays:
            name += "'"
        array = arrays[name] = np.ascontiguousarray(node)
        return {_ARRAY: name, _CHECKSUM: _checksum(array)}
    if isinstance(node, dict):
        entries = {key: _lift(value, f"{name}/{key}", arrays) for key, value in node.items()}
        return {_ARRAY: None, _ENTRIES: entries} if _ARRAY in entries else entries
    if isinstance(node, np.generic):
        return node.item()
    if isinstance(node, list | tuple):
        return [_lift(value, f"{name}/{index}", arrays) for index, value in enumerate(node)]
    return node


def require_savable(node: object, name: str) -> None:
    """Refuses what would not come back as it was, but for a tuple, which becomes a list."""
    if isinstance(node, dict) and all(isinstance(key, str) for key in node):
        for key, inner in node.items():
            require_savable(inner, f"{name}[{key!r}]")
    elif isinstance(node, list | tuple):
        for index, inner in enumerate(node):
            require_savable(inner, f"{name}[{index}]")
    elif not isinstance(node, str | int | float | None):
        dtype = node.dtype if isinstance(node, np.ndarray | np.generic) else np.dtype(object)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise InputError(
                f"{name} is of type {type(node).__name__}, which a checkpoint can't hold as it is. "
                "Use numbers, text, NumPy arrays of numbers, lists, and dicts whose keys are text."
            )


def write(path: Path, state: State, old: Path | None = None) -> None:
    """What was at `path` is moved to `old`, if that is given."""
    arrays: Arrays = {}
    text = json.dumps(_lift(state, "", arrays))
    metadata = {
        "format": str(formats.FORMAT),
        "state": text,
        _CHECKSUM: str(zlib.crc32(text.encode())),
    }
    files.replace(path, safetensors.numpy.save(arrays, metadata), old)


def _lower(node: Any, file: Any, unread: set[str]) -> Any:
    if isinstance(node, list):
        return [_lower(value, file, unread) for value in node]
    if not isinstance(node, dict):
        return node
    if not isinstance(node.get(_ARRAY), str):
        is_escaped = node.keys() == {_ARRAY, _ENTRIES} and node[_ARRAY] is None
        entries = node[_ENTRIES] if is_escaped else node
        return {key: _lower(value, file, unread) for key, value in entries.items()}
    unread.remove(node[_ARRAY])  # so that a small file can't ask for much memory
    array = file.get_tensor(node[_ARRAY])
    if _CHECKSUM in node and node[_CHECKSUM] != _checksum(array):
        raise ValueError(f"the checksum of {node[_ARRAY]:.80} is wrong")
    return array


def read(path: Path, only: str | None = None) -> State:
    """Reads the whole tree, or `only` one of its top branches. Checksums are optional."""
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        if path.stat().st_size > MOST_BYTES:
            raise ValueError(f"it is larger than the limit of {MOST_BYTES / 1e9:g} GB")
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            formats.require_readable(int(metadata["format"]), str(path))
            text = metadata["state"]
            if _CHECKSUM in metadata and metadata[_CHECKSUM] != str(zlib.crc32(text.encode())):
                raise ValueError("the checksum of its state is wrong")
            tree = json.loads(text)
            return {**_lower(tree[only] if only else tree, file, set(file.keys()))}
    except InputError:
        raise
    except OSError as error:  # which may pass, so the file must not be given up on
        raise InputError(f"can't read {path}: {error}") from error
    except (safetensors.SafetensorError, *MALFORMED) as error:
        raise Damaged(f"{path} is not a whole briskrl checkpoint: {error}") from error
