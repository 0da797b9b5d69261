"""The network that the settings describe, on either engine."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from briskrl.algorithms.experience import ReplaySettings
from briskrl.algorithms.on_policy import OnPolicySettings
from briskrl.algorithms.q_learner import QSettings
from briskrl.core.errors import InputError
from briskrl.core.protocols import Engine, FutureEngine, Network, QEngine
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import ActionSpec, FutureSpec, Head, ModelSpec, OptimizerSpec
from briskrl.envs import sources
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.nets.compiled_engines import CompiledEngine, CompiledFutureEngine, CompiledQEngine
from briskrl.nets.compiled_model import CompiledModel
from briskrl.nets.compiled_network import CompiledNetwork, can_compile
from briskrl.run.layout import Layout
from briskrl.settings.schema import Settings

if TYPE_CHECKING:
    from briskrl.nets.torch_model import TorchModel

EncoderFactory = Callable[..., Any]
_Parts = tuple[Settings, ModelSpec, Scaling, Layout, EncoderFactory | None]

_NATURE_SMALLEST_SIDE = 36


def describe(
    settings: Settings,
    interface: Interface,
    has_encoder: bool,
    is_named: bool = True,
    future: FutureSpec | None = None,
) -> tuple[Settings, ModelSpec]:
    """Also returns the settings with the network's open choices filled in.

    `is_named` is whether the user, and not the preset, chose the network.
    """
    net, codec = settings.net, Codec(interface)
    kind = "custom" if has_encoder else net.network
    images = [part for part in codec.parts if part.is_image]
    if kind == "custom" and not has_encoder:
        raise InputError("network=custom needs an encoder: pass encoder=..., or --encoder.")
    if kind not in ("mlp", "dfp", "custom") and not images:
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
        is_encoded = kind == "custom" or (kind != "mlp" and len(codec.parts) == 1 and not future)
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
        head=_head(settings, codec.actions),
        future=future,
    )
    net = msgspec.structs.replace(net, network=kind, hidden=hidden, value_hidden=value_hidden)
    return dataclasses.replace(settings, net=net), spec


def _head(settings: Settings, actions: ActionSpec) -> Head:
    s = settings.algorithm
    if not isinstance(s, ReplaySettings):
        return "policy"
    if len(actions.choices) != 1:
        kind = "are continuous" if actions.continuous else f"have {len(actions.choices)} parts"
        raise InputError(
            f"{settings.run.algo} picks one of a list of actions (Discrete), but those of "
            f"{settings.run.env} {kind}. Use --algo ppo, a2c, a3c or impala."
        )
    if not isinstance(s, QSettings):
        return "future"
    return "dueling" if s.dueling else "q"


class NamedEncoder(sources.Named):
    """The encoder at `file.py:Name`: a module, or a function that makes one."""

    def __call__(self, /, *shapes: Any, **keywords: Any) -> Any:
        from torch import nn

        found = self.find()
        return found if isinstance(found, nn.Module) else found(*shapes, **keywords)


def network(spec: ModelSpec, engine: str, encoder: EncoderFactory | None) -> Network:
    """For acting, on PyTorch if it can't be compiled. Its weights are still to be filled in."""
    if can_compile(spec) and (engine == "compiled" or spec.network != "mlp"):
        # Between emulator steps PyTorch runs on cold caches, and takes several times as long.
        return CompiledNetwork(spec)
    from briskrl.nets.torch_network import TorchNetwork, actor_critic

    return TorchNetwork(actor_critic(spec, encoder))


def engine(*parts: *_Parts) -> Engine:
    if isinstance(made := _model(*parts), CompiledModel):
        return CompiledEngine(made)
    from briskrl.nets.torch_engines import TorchEngine

    return TorchEngine(made)


def q_engine(*parts: *_Parts) -> QEngine:
    if isinstance(made := _model(*parts), CompiledModel):
        return CompiledQEngine(made)
    from briskrl.nets.torch_engines import TorchQEngine

    return TorchQEngine(made)


def future_engine(*parts: *_Parts) -> FutureEngine:
    if isinstance(made := _model(*parts), CompiledModel):
        return CompiledFutureEngine(made)
    from briskrl.nets.torch_engines import TorchFutureEngine

    return TorchFutureEngine(made)


def _model(
    settings: Settings,
    spec: ModelSpec,
    scaling: Scaling,
    layout: Layout,
    encoder: EncoderFactory | None,
) -> "CompiledModel | TorchModel":
    s, source = settings.algorithm, generator(settings.run.seed, "weights")
    own_rate = s.value_learning_rate if isinstance(s, OnPolicySettings) else None
    value_rate = own_rate / s.learning_rate if own_rate else 1.0
    optimizer = OptimizerSpec(
        s.optimizer, s.optimizer_epsilon, s.max_grad_norm or math.inf, value_rate
    )
    if layout.engine == "compiled":
        compiled = CompiledNetwork(spec)
        compiled.initialize(source)
        return CompiledModel(compiled, scaling, optimizer, layout.threads)
    from briskrl.nets.torch_model import TorchModel
    from briskrl.nets.torch_network import actor_critic

    module = actor_critic(spec, encoder, source)
    return TorchModel(module, scaling, optimizer, layout.device, layout.threads)
