"""`briskrl export`: a saved policy as an ONNX file."""

from collections.abc import Mapping

from briskrl.build.model import EncoderFactory
from briskrl.build.saved import goal_weights, read_player
from briskrl.core.errors import InputError, require_extra
from briskrl.envs.codecs import Codec
from briskrl.runs import files
from briskrl.runs.folder import RunFolder


def export(
    folder: RunFolder,
    out: str,
    checkpoint: str,
    encoder: EncoderFactory | None,
    goal: Mapping[str, float],
    takes_mask: bool,
) -> str:
    """Returns what the user should be told."""
    path = files.destination(out, "--out", (".onnx",))
    player, interface = read_player(*folder.policy(checkpoint), encoder)
    decider, notes = player.decider, []
    weights = goal_weights(decider.spec, goal)
    if takes_mask and not interface.actions.counts:
        raise InputError("--mask is for discrete actions, and this policy's are continuous.")
    if vitals := folder.read_vitals():
        takes_mask |= vitals.has_masks
    elif interface.actions.counts and not takes_mask:
        notes.append("The run doesn't say whether it had action masks. If it did, add --mask.")
    require_extra("export", "export", "onnx", "onnxscript")
    from briskrl.insight.export import signature, to_onnx
    from briskrl.insight.graph import Graph
    from briskrl.nets.torch_network import with_weights

    network = with_weights(decider.spec, encoder, decider.parameters["weights"])
    takes_mask &= not Codec(interface).has_mask  # which is in the observation already
    graph = Graph(network, interface, decider.scaling, weights, takes_mask)
    files.deliver(path, to_onnx(graph))
    return "\n".join([*signature(graph), *notes, f"The {checkpoint} policy is in {path}"])
