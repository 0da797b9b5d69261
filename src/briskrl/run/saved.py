"""A policy in a checkpoint: writing it, and bringing it back to life."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from briskrl.acting.player import Player
from briskrl.core.arrays import Arrays, State
from briskrl.core.errors import MALFORMED, Diverged, InputError
from briskrl.core.specs import ModelSpec
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.nets import flat
from briskrl.nets.convolutions import SHAPES
from briskrl.run import model

_LARGEST_WEIGHT = 1e12  # a few layers of these overflow


def policy_state(spec: ModelSpec, interface: Interface, parameters: Arrays) -> State:
    """Every checkpoint starts here, so none can hold weights that have diverged."""
    if not np.abs(parameters["weights"]).max() < _LARGEST_WEIGHT:
        raise Diverged("training diverged: the weights have blown up. Try a lower learning_rate.")
    described = {"spec": msgspec.to_builtins(spec), "interface": msgspec.to_builtins(interface)}
    return {"policy": described | parameters}


def describe_policy(path: Path, saved: State) -> tuple[ModelSpec, Interface]:
    """Checks the description against the arrays, before anything is made to its measure."""
    try:
        spec = msgspec.convert(saved["spec"], ModelSpec)
        interface = msgspec.convert(saved["interface"], Interface)
        if saved["scaling"].shape != (2 + 3 * spec.features,):
            raise ValueError("its scaling is not the size of its observations")
        if _fewest_weights(spec) > saved["weights"].size:
            raise ValueError("it has too few weights for its network")
        codec = Codec(interface)
        if (codec.parts, codec.actions) != (spec.parts, spec.actions):
            raise ValueError("its network is not for its spaces")
        if (spec.head == "future") != bool(spec.future):
            raise ValueError("its head and its predictions disagree")
    except MALFORMED as error:
        raise InputError(f"{path} does not describe a policy: {error!s:.200}") from error
    return spec, interface


def _fewest_weights(spec: ModelSpec) -> int:
    """It leaves some out, but only so many that the network can't be far larger than its file."""
    features = spec.inputs if spec.network == "mlp" else 1
    count = flat.layers(spec, features=features + spec.memory).size
    count += 4 * spec.memory * (features + spec.memory)
    for part in spec.parts if spec.network not in ("mlp", "custom") else ():
        count += spec.stack * part.shape[0]
        if part.is_image and spec.network in SHAPES:
            net = SHAPES[spec.network](part.shape)
            count += net.features * net.units
        elif part.is_image:
            count += part.shape[1] * part.shape[2] * 100
    return count


def goal_weights(spec: ModelSpec, goal: Mapping[str, float] | None) -> tuple[float, ...]:
    """The given goal as a vector, or else the run's own."""
    if spec.future:
        return spec.future.weights(goal) if goal else spec.future.goal
    if goal:
        raise InputError("--goal is for dfp, and this run is of another algorithm.")
    return ()


def read_player(
    path: Path, saved: State, encoder: model.EncoderFactory | None
) -> tuple[Player, Interface]:
    """Either engine's weights load into whichever engine suits the network."""
    spec, interface = describe_policy(path, saved)
    if spec.network == "custom" and encoder is None:
        raise InputError(
            "this run has a custom encoder, and a run folder holds no code. Hand it over again: "
            "load(run, encoder=...), or --encoder file.py:Name."
        )
    if spec.network != "custom" and encoder is not None:
        raise InputError(f"this run has no custom encoder: its network is {spec.network}.")
    player = Player(spec, model.network(spec, "compiled", encoder))
    for name, mine in player.selector.parameters.items():
        if getattr(saved.get(name), "shape", None) != mine.shape:
            cause = "Is it the encoder that was trained?" if encoder else "The file is damaged."
            raise InputError(f"the {name} in {path} don't fit the network. {cause}")
    player.selector.adopt(saved)
    return player, interface
