"""The policy that the settings describe, and its network on either engine."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from briskrl.acting.feedback import column_for
from briskrl.algorithms import BUILT_IN, DISTRIBUTIONS
from briskrl.algorithms.definition import built_in
from briskrl.algorithms.design import Design, Problem
from briskrl.core.errors import InputError, require_torch
from briskrl.core.model import Model, Network
from briskrl.core.protocols import Environment
from briskrl.core.scaling import Scaling
from briskrl.core.seeds import generator
from briskrl.core.specs import COSTS, ActionSpec, Column, ModelSpec, NetworkName, PolicySpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled import layers
from briskrl.engines.compiled.model import CompiledModel
from briskrl.engines.compiled.network import CompiledNetwork
from briskrl.engines.encoders import NATURE_SMALLEST_SIDE
from briskrl.envs import sources
from briskrl.envs.checks import step_cost
from briskrl.envs.spaces.actions import is_bounded, name_of
from briskrl.envs.spaces.codecs import Codec, Interface, spec_without_network
from briskrl.envs.spaces.sets import extra_choices
from briskrl.envs.task import Task
from briskrl.settings.schema import Settings

EncoderFactory = Callable[..., Any]

_ACTIONS = {
    "discrete": "picks one of a list of actions (Discrete)",
    "multi-discrete": "picks from several lists of actions (MultiDiscrete)",
    "continuous": "takes continuous actions (Box)",
    "mixed": "takes actions with discrete and continuous parts (Dict or Tuple)",
}


def numbers_shown(task: Task, env: Environment) -> list[str]:
    spec = spec_without_network(task.interface)
    return step_cost.numbers(env, spec, task.name, task.rules.max_episode_steps)


def describe(
    settings: Settings,
    interface: Interface,
    numbers: Callable[[], list[str]],
    traits: Sequence[str],
    has_encoder: bool = False,
    is_named: bool = True,
    has_flat_cost: bool = False,
) -> tuple[Settings, PolicySpec, Design]:
    """Also returns the settings with their open choices filled in.

    `numbers` is as `Problem` has it. `is_named` is whether the user, and not the preset, chose
    the network.
    """
    net, codec, algorithm = settings.net, Codec(interface), settings.definition
    _require_actions(settings, codec.actions, name_of(interface.actions))
    kind = _network_name(settings, codec, has_encoder, is_named)
    hidden = net.hidden
    if hidden is None:
        # An encoder ends in a dense layer of its own, but a vector beside its image has had none.
        is_encoded = kind != "mlp" and len(codec.parts) == 1 and not algorithm.needs_hidden_layers
        hidden = () if is_encoded or kind == "custom" else (64, 64)
    value_hidden = hidden if net.value_hidden is None else net.value_hidden
    costs = settings.env.summed.costs
    own_inputs = [codec.critic.column] if codec.critic and algorithm.takes_critic_inputs else []
    recorded = (*own_inputs, *([Column(name=COSTS, size=costs)] if costs else ()))
    problem = Problem(
        actions=codec.actions,
        is_bounded=is_bounded(interface.actions),
        traits=traits,
        numbers=numbers,
        shape_reward=settings.env.shape,
        network=kind,
        hidden=hidden,
        value_hidden=value_hidden,
        activation=net.activation,
        costs=costs,
        has_flat_cost=has_flat_cost,
        critic_inputs=sum(column.size for column in own_inputs),
    )
    design = algorithm.design(settings.algorithm, problem)
    kind_of = type(design.distribution)
    if f"{kind_of.__module__}:{kind_of.__name__}" not in DISTRIBUTIONS.values():
        raise InputError(f"{kind_of.__name__} is not a distribution that a checkpoint can name.")
    # A custom encoder is handed every input, and expects only the observation's.
    has_feedback = bool(net.memory and net.feedback and kind != "custom")
    spec = PolicySpec(
        parts=codec.parts,
        network=kind,
        stack=net.stack,
        differences=net.differences,
        covers_edges=net.cover_edges,
        memory=net.memory_size if net.memory else 0,
        encoder_norm=design.encoder_norm,
        heads=design.heads,
        free_weights=design.free_weights,
        first_free_weight=design.first_free_weight,
        columns=design.columns + (column_for(codec.actions),) * has_feedback + recorded,
        actions=codec.actions,
        distribution=design.distribution,
        sets=codec.sets,
        attention=net.attention,
    )
    if spec.sets:
        require_set_network(spec)
    elif spec.attention:
        raise InputError("attention is among the rows of a set. Name one with entities=KEY.")
    net = msgspec.structs.replace(net, network=kind, hidden=hidden, value_hidden=value_hidden)
    own = design.settings or settings.algorithm
    return dataclasses.replace(settings, net=net, algorithm=own), spec, design


def require_set_network(spec: PolicySpec) -> None:
    unusable = {
        "an image": len(spec.parts) > 1,
        f"network={spec.network}": spec.network != "mlp",
        "activation=leaky_relu": any(head.activation == "leaky_relu" for head in spec.heads),
        "stack": spec.stack > 1,
        "memory": bool(spec.memory),
        # These have several outputs for each choice.
        "both a pointer and dfp or value_bins": bool(spec.pointed)
        and spec.distribution.outputs != spec.actions.outputs,
    }
    for what in (what for what, is_used in unusable.items() if is_used):
        raise InputError(f"a set of rows can't be used with {what}.")


def _sets_note(interface: Interface) -> str:
    leaves = [interface.leaves[number] for number in interface.sets]
    said = f"Reading {', '.join(leaf.name for leaf in leaves):.200} as rows in any order."
    if interface.pointer is None:
        return said
    count = extra_choices(interface)
    extra = f", or one of the {count} choice(s) after them" * bool(count)
    picked = leaves[interface.pointer].name
    return f"{said} The action picks a row of {picked}{extra}. If not, set pointer=false."


def notes(settings: Settings, interface: Interface) -> tuple[str, ...]:
    said = (_sets_note(interface),) if interface.sets else ()
    keys, algorithm = settings.env.critic_inputs, settings.definition
    if not keys or algorithm.takes_critic_inputs:
        return said
    return (
        *said,
        f"The policy doesn't see {', '.join(keys):.200}, and {algorithm.name} has no use for it.",
    )


def _require_actions(settings: Settings, actions: ActionSpec, space: str) -> None:
    algorithm = settings.definition
    if actions.kind in algorithm.actions:
        return
    are = {
        "continuous": "are continuous",
        "discrete": "are discrete",
        "mixed": "are a Dict or a Tuple, with discrete and continuous parts",
    }
    *others, last = (name for name in BUILT_IN if actions.kind in built_in(name).actions)
    raise InputError(
        f"{algorithm.name} {' or '.join(_ACTIONS[kind] for kind in algorithm.actions)}, but those "
        f"of {settings.run.env} {are.get(actions.kind, f'have {len(actions.choices)} parts')}: "
        f"{space}. Use --algo {', '.join(others)} or {last}."
    )


def _network_name(
    settings: Settings, codec: Codec, has_encoder: bool, is_named: bool
) -> NetworkName:
    kind = "custom" if has_encoder else settings.net.network
    images = [part for part in codec.parts if part.is_image]
    if kind == "custom" and not has_encoder:
        raise InputError("network=custom needs an encoder: pass encoder=..., or --encoder.")
    if kind not in ("mlp", "dfp", "custom") and not images:
        raise InputError(f"network={kind} needs an image, and {settings.run.env} shows none.")
    if kind == "nature" and min(min(part.shape[1:]) for part in images) < NATURE_SMALLEST_SIDE:
        if is_named:
            raise InputError(
                f"network=nature needs images of at least {NATURE_SMALLEST_SIDE} pixels a side. "
                "Use network=small, which fits any size."
            )
        return "small"
    return kind


class NamedEncoder(sources.Named):
    """The encoder at `file.py:Name`: a module, or a function that makes one."""

    def __call__(self, /, *shapes: Any, **keywords: Any) -> Any:
        from torch import nn

        found = self.find()
        return found if isinstance(found, nn.Module) else found(*shapes, **keywords)


def can_compile(spec: ModelSpec) -> bool:
    return layers.can_compile(Architecture(spec))


def network(spec: ModelSpec, engine: str, encoder: EncoderFactory | None) -> Network:
    """For acting, on PyTorch if it can't be compiled. Its weights are still to be filled in."""
    if engine == "compiled" and can_compile(spec):
        return CompiledNetwork(Architecture(spec))
    require_torch(f"the {spec.network} network, with these settings,")
    from briskrl.engines.torch.network import TorchNetwork, new_module

    return TorchNetwork(new_module(spec, encoder))


def model(
    settings: Settings,
    spec: ModelSpec,
    scaling: Scaling,
    encoder: EncoderFactory | None,
    engine: str,
    device: str = "cpu",
    threads: int = 1,
) -> Model:
    optimizer, rng = settings.algorithm.optimizer_spec(), generator(settings.run.seed, "weights")
    if engine == "compiled":
        return CompiledModel(Architecture(spec), scaling, optimizer, threads, rng)
    from briskrl.engines.torch.model import TorchModel
    from briskrl.engines.torch.network import new_module

    return TorchModel(new_module(spec, encoder, rng), scaling, optimizer, device, threads)
