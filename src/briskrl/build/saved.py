"""A policy in a checkpoint: writing it, and bringing it back to life."""

from pathlib import Path

import msgspec

from briskrl.build import model
from briskrl.core.arrays import Arrays, State
from briskrl.core.errors import InputError
from briskrl.core.specs import ModelSpec
from briskrl.envs.codecs import Interface
from briskrl.nets.compiled_network import can_compile
from briskrl.runs import checkpoints
from briskrl.training.player import Player


def policy_state(spec: ModelSpec, interface: Interface, parameters: Arrays) -> State:
    described = {"spec": msgspec.to_builtins(spec), "interface": msgspec.to_builtins(interface)}
    return {"policy": described | parameters}


def read_player(path: Path, encoder: model.EncoderFactory | None) -> tuple[Player, Interface]:
    """Either engine's weights load into whichever engine suits the network."""
    saved = checkpoints.read(path, only="policy")
    try:
        spec = msgspec.convert(saved["spec"], ModelSpec)
        interface = msgspec.convert(saved["interface"], Interface)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} does not describe a policy: {error}") from error
    if spec.network == "custom" and encoder is None:
        raise InputError(
            "this run has a custom encoder, and a run folder holds no code. Hand it over again: "
            "load(run, encoder=...), or --encoder file.py:Name."
        )
    if spec.network != "custom" and encoder is not None:
        raise InputError(f"this run has no custom encoder: its network is {spec.network}.")
    player = Player(
        spec, model.network(spec, "compiled" if can_compile(spec) else "torch", encoder)
    )
    for name, mine in player.decider.parameters.items():
        if getattr(saved.get(name), "shape", None) != mine.shape:
            cause = "Is it the encoder that was trained?" if encoder else "The file is damaged."
            raise InputError(f"the {name} in {path} don't fit the network. {cause}")
    player.decider.adopt(saved)
    return player, interface
