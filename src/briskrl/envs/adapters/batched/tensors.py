"""Moves trees of arrays between NumPy and a simulator that works in PyTorch."""

import sys
from collections.abc import Callable, Mapping
from typing import Any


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
