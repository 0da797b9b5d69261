"""The network that the settings describe, on either engine."""

import dataclasses
import math
import os
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from briskrl.build.layout import Layout
from briskrl.core.errors import InputError
from briskrl.core.protocols import Engine, Network
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import ModelSpec, OptimizerSpec
from briskrl.envs import sources
from briskrl.envs.codecs import Codec, Interface
from briskrl.nets import flat, small
from briskrl.nets.compiled import CompiledEngine, CompiledNetwork
from briskrl.settings.schema import Settings

EncoderFactory = Callable[..., Any]

_NATURE_SMALLEST_SIDE = 36


def describe(
    settings: Settings, interface: Interface, has_encoder: bool, is_named: bool = True
) -> tuple[Settings, ModelSpec]:
    """Also returns the settings with the network's open choices filled in.

    `is_named` is whether the user, and not the preset, chose the network.
    """
    net, codec = settings.net, Codec(interface)
    kind = "custom" if has_encoder else net.network
    images = [part for part in codec.parts if part.is_image]
    if kind == "custom" and not has_encoder:
        raise InputError("network=custom needs an encoder: pass encoder=..., or --encoder.")
    if kind not in ("mlp", "custom") and not images:
        raise InputError(f"network={kind} needs an image, and {settings.run.env} shows none.")
    if kind == "nature" and min(min(part.shape[1:]) for part in images) < _NATURE_SMALLEST_SIDE:
        if is_named:
            raise InputError(
                f"network=nature needs images of at least {_NATURE_SMALLEST_SIDE} pixels a side. "
                "Use network=small, which fits any size."
            )
        kind = "small"
    hidden = net.hidden
    if hidden is None:
        # An encoder ends in a dense layer of its own, but a vector beside its image has had none.
        is_encoded = kind == "custom" or (kind != "mlp" and len(codec.parts) == 1)
        hidden = () if is_encoded else (64, 64)
    value_hidden = hidden if net.value_hidden is None else net.value_hidden
    spec = ModelSpec(
        parts=codec.parts,
        actions=codec.actions,
        network=kind,
        stack=net.stack,
        differences=net.differences,
        hidden=hidden,
        value_hidden=value_hidden,
        activation=net.activation,
        memory=net.memory_size if net.memory else 0,
    )
    _require_room(spec, settings)
    net = msgspec.structs.replace(net, network=kind, hidden=hidden, value_hidden=value_hidden)
    return dataclasses.replace(settings, net=net), spec


def _require_room(spec: ModelSpec, settings: Settings) -> None:
    shapes = Rollout.shapes(spec, settings.run.rollout_length, settings.run.num_envs).values()
    # The actors' rollouts and the joined one; and the weights, with gradient, moments and copies.
    need = 2 * sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)
    need += 32 * flat.towers(spec)[2] if spec.network == "mlp" else 0
    have = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if need > have:
        raise InputError(
            f"these settings need {need / 1e9:,.0f} GB of memory, and this machine has "
            f"{have / 1e9:,.0f} GB. Lower num_envs, rollout_length or hidden."
        )


def named_encoder(name: str, *shapes: tuple[int, ...]) -> Any:
    """Makes the encoder at `file.py:Name`, in whichever process calls this."""
    from torch import nn

    found = sources.find(name)
    return found if isinstance(found, nn.Module) else found(*shapes)


def network(spec: ModelSpec, engine: str, encoder: EncoderFactory | None) -> Network:
    """For acting. Its weights are still to be filled in."""
    if engine == "compiled":
        return CompiledNetwork(spec)
    if small.can_act(spec):
        return small.SmallNetwork(spec)
    from briskrl.nets.torch_network import TorchNetwork, actor_critic

    return TorchNetwork(actor_critic(spec, encoder))


def engine(
    settings: Settings,
    spec: ModelSpec,
    scaling: Scaling,
    layout: Layout,
    encoder: EncoderFactory | None,
) -> Engine:
    s, source = settings.algorithm, generator(settings.run.seed, "weights")
    value_rate = (s.value_learning_rate or s.learning_rate) / s.learning_rate
    optimizer = OptimizerSpec(
        s.optimizer, s.optimizer_epsilon, s.max_grad_norm or math.inf, value_rate
    )
    if layout.engine == "compiled":
        compiled = CompiledNetwork(spec)
        compiled.initialize(source)
        return CompiledEngine(compiled, scaling, optimizer)
    from briskrl.nets.torch_engine import TorchEngine
    from briskrl.nets.torch_network import actor_critic

    module = actor_critic(spec, encoder, source)
    return TorchEngine(module, scaling, optimizer, layout.device, layout.threads)
