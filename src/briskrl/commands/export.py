"""`briskrl export`: a saved policy as an ONNX file, or as a C header."""

from collections.abc import Mapping

from briskrl.acting.resizing import resized
from briskrl.core.errors import InputError, require_extra, require_torch
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.codecs import Codec
from briskrl.exporters.c import Header, require_plain
from briskrl.run.checkpoint.policies import describe_policy, read_policies, steered
from briskrl.run.plan.networks import EncoderFactory
from briskrl.storage import files
from briskrl.storage.folder import RunFolder

_FEW_ROWS = 3  # PyTorch's exporter would take an axis of 1 to be fixed


def export(
    folder: RunFolder,
    out: str,
    checkpoint: str,
    encoder: EncoderFactory | None,
    goal: Mapping[str, float],
    takes_mask: bool,
    agent: str | None = None,
    name: str | None = None,
) -> str:
    """Returns what the user should be told."""
    path = files.destination(out, "--out", (".onnx", ".h"))
    is_header = path.suffix.lower() == ".h"
    if name is not None and not is_header:
        raise InputError("--name is for a C header, and --out names an ONNX file.")
    source, saved = folder.policy(checkpoint)
    if is_header:  # before a custom encoder is asked for
        require_plain(describe_policy(source, saved)[0])
    policies = read_policies(source, saved, encoder)
    number = policies.number_of(agent)
    player, interface, notes = policies.players[number], policies.interfaces[number], []
    if rows := sets.rows_of(interface):  # an exported network takes any number
        few = sets.resized(interface, [_FEW_ROWS] * len(rows))
        player, interface = resized(player, interface, few), few
    selector = player.selector
    spec = steered(selector.spec, goal)
    if takes_mask and not interface.actions.counts:
        raise InputError("--mask is for discrete actions, and this policy's are continuous.")
    if vitals := folder.read_vitals():
        takes_mask |= vitals.has_masks
    elif interface.actions.counts and not takes_mask:
        notes.append("The run doesn't say whether it had action masks. If it did, add --mask.")
    if is_header:
        takes_mask |= Codec(interface).has_mask and bool(interface.actions.counts)
        header = Header(
            spec,
            interface,
            selector.parameters["weights"],
            selector.scaling,
            takes_mask,
            name,
            rows,
        )
        files.deliver(path, header.text().encode())
        return "\n".join([*header.usage(), *notes, f"The {checkpoint} policy is in {path}"])
    require_torch("export")
    require_extra("export", "export", "onnx", "onnxscript")
    from briskrl.engines.torch.network import with_weights
    from briskrl.exporters.graph import Graph
    from briskrl.exporters.onnx import signature, to_onnx
    from briskrl.exporters.set_graph import SetGraph

    network = with_weights(selector.spec, encoder, selector.parameters["weights"])
    takes_mask &= not Codec(interface).has_mask  # which is in the observation already
    graph = (SetGraph if rows else Graph)(network, spec, interface, selector.scaling, takes_mask)
    files.deliver(path, to_onnx(graph))
    return "\n".join([*signature(graph), *notes, f"The {checkpoint} policy is in {path}"])
