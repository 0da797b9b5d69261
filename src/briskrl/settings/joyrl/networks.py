"""JoyRL's lists of layers, as widths and an activation."""

from typing import Any, NamedTuple

from briskrl.core.errors import InputError
from briskrl.core.ranges import Width
from briskrl.settings import values
from briskrl.settings.joyrl.keys import Keys


class Layers(NamedTuple):
    widths: tuple[int, ...]
    activation: str | None
    has_others: bool  # than dense ones, such as convolutions


def read(keys: Keys, *names: str) -> Layers | None:
    """The dense layers of those keys, in turn. Of several branches, the first is taken."""
    layers = [(name, layer) for name in names for layer in _flat(name, keys.raw(name) or [])]
    widths, activations, has_others = [], [], False
    for name, layer in layers:
        size = layer.get("layer_size", layer.get("layer_dim"))
        width = size[-1] if isinstance(size, list) and size else size
        if str(layer.get("layer_type")).lower() != "linear":
            has_others = True
        elif width != "n_actions":  # the older layout lists the output layer too
            widths.append(values.convert(f"a layer's size in {name}", width, Width))
            activations.append(
                str(layer.get("activation")).lower().replace("leakyrelu", "leaky_relu")
            )
    usable = (name for name in activations if name in ("relu", "tanh", "leaky_relu"))
    return Layers(tuple(widths), next(usable, None), has_others) if layers else None


def _flat(name: str, layers: Any) -> list[dict[str, Any]]:
    if not (isinstance(layers, list) and all(isinstance(layer, dict) for layer in layers)):
        raise InputError(f"{name} must be a list of layers, each with a layer_type and a size.")
    layers = [{str(key).lower(): value for key, value in layer.items()} for layer in layers]
    return _flat(name, layers[0]["layers"] or []) if layers and "layers" in layers[0] else layers
