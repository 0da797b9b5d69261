"""A policy in a checkpoint: writing it, and bringing it back to life."""

import functools
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from briskrl.acting.player import Player
from briskrl.acting.policy import Policy, ValueUnits
from briskrl.acting.resizing import resized
from briskrl.algorithms import DISTRIBUTIONS, format_1
from briskrl.core.arrays import Arrays, State, of_policy, together
from briskrl.core.distribution import Steerable
from briskrl.core.errors import MALFORMED, Diverged, InputError, unknown
from briskrl.core.ranges import MOST_AGENTS, Count
from briskrl.core.scaling import Scaling
from briskrl.core.specs import POLICY, PolicySpec
from briskrl.engines.architecture import Architecture
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.codecs import Codec, Interface
from briskrl.run.plan import networks
from briskrl.run.plan.spec import RunSpec
from briskrl.settings import files
from briskrl.settings.layers import Layer
from briskrl.settings.values import convert
from briskrl.storage.folder import RunFolder, Vitals
from briskrl.storage.saved_policy import save_policy

_LARGEST_WEIGHT = 1e12  # a few layers of these overflow
_Agents = Annotated[
    dict[str, Annotated[int, Meta(ge=0, lt=MOST_AGENTS)]], Meta(max_length=MOST_AGENTS)
]


def policy_state(run_spec: RunSpec, parameters: Arrays) -> State:
    """Every checkpoint starts here, so none can hold weights that have diverged."""
    for policy in range(len(run_spec.policies)):
        if not np.abs(of_policy(policy, parameters)["weights"]).max() < _LARGEST_WEIGHT:
            raise Diverged(
                "training diverged: the weights have blown up. Try a lower learning_rate."
            )
    described = together(
        {"spec": msgspec.to_builtins(spec), "interface": msgspec.to_builtins(interface)}
        for spec, interface in zip(run_spec.policies, run_spec.task.interfaces, strict=True)
    )
    return {"policy": described | agents_state(run_spec) | parameters}


def agents_state(run_spec: RunSpec) -> State:
    return {"agents": agents} if (agents := run_spec.task.agent_policies) else {}


def describe_policy(path: Path, saved: State) -> tuple[PolicySpec, Interface]:
    """Checks the description against the arrays, before anything is made to its measure."""
    try:
        spec = _read_spec(saved["spec"])
        interface = msgspec.convert(saved["interface"], Interface)
        if saved["scaling"].shape != (Scaling.size_for(spec),):
            raise ValueError("its scaling is not the size of its observations")
        if Architecture(spec).size > saved["weights"].size:
            raise ValueError("it has too few weights for its network")
        codec = Codec(interface)
        if (codec.parts, codec.actions, codec.sets) != (spec.parts, spec.actions, spec.sets):
            raise ValueError("its network is not for its spaces")
        head, distribution = spec.head(POLICY), spec.distribution
        if not (head and head.outputs + spec.free_weights == distribution.outputs):
            raise ValueError("its policy head does not fit its action distribution")
        if spec.sets:  # whose kernels check no bounds
            networks.require_set_network(spec)
        if distribution.actions != spec.actions:  # sampling kernels check no bounds
            raise ValueError("its action distribution is not for its actions")
    except MALFORMED as error:
        raise InputError(f"{path} does not describe a policy: {error!s:.200}") from error
    return spec, interface


def _read_spec(saved: State) -> PolicySpec:
    spec = msgspec.convert(saved if "heads" in saved else format_1.migrate_spec(saved), PolicySpec)
    kind = pkgutil.resolve_name(DISTRIBUTIONS[spec.distribution["kind"]])
    return msgspec.structs.replace(spec, distribution=msgspec.convert(spec.distribution, kind))


def steered(spec: PolicySpec, goal: Mapping[str, float] | None) -> PolicySpec:
    """The same policy toward that goal, if one is given."""
    if not goal:
        return spec
    if not isinstance(spec.distribution, Steerable):
        raise InputError("--goal is for dfp, and this run is of another algorithm.")
    return msgspec.structs.replace(spec, distribution=spec.distribution.toward(goal))


class Policies(NamedTuple):
    """A run's policies, ready to act. Most runs have one."""

    players: list[Player]
    interfaces: Sequence[Interface]
    agents: dict[str, int]  # if there are several, the policy of each

    def number_of(self, agent: str | None) -> int:
        if agent is None and len(self.players) > 1:
            names = ", ".join(self.agents)
            raise InputError(f"this run has several policies. Name an agent: {names:.300}.")
        if agent is not None and not self.agents:
            raise InputError("this run has a single agent, so none can be named.")
        if agent is not None and agent not in self.agents:
            raise unknown("agent", agent, self.agents)
        return 0 if agent is None else self.agents[agent]

    def resized_for(self, interfaces: Sequence[Interface]) -> "Policies":
        """Each set network takes on the sizes of the first of those that has sets like its own."""
        players, own = list(self.players), list(self.interfaces)
        for k, old in enumerate(own):
            like = (x for x in interfaces if old.sets and len(x.sets) == len(old.sets))
            for new in (sets.resized(old, sets.rows_of(each)) for each in like):
                players[k], own[k] = resized(players[k], old, new), new
                break
        return Policies(players, own, self.agents)

    def for_user(
        self,
        units: ValueUnits | None,
        has_masks: bool,
        saver: Callable[[str | os.PathLike[str]], Path],
        loop_steps: int | None,
    ) -> Policy:
        codecs = [Codec(interface) for interface in self.interfaces]
        agents = {
            name: Policy(self.players[k].widened(1), codecs[k], units, has_masks)
            for name, k in self.agents.items()
        }
        player, is_shared = self.players[0], len(codecs) == 1
        return Policy(player, codecs[0], units, has_masks, agents, is_shared, saver, loop_steps)


def read_policies(path: Path, saved: State, encoder: networks.EncoderFactory | None) -> Policies:
    try:
        agents = msgspec.convert(saved.get("agents", {}), _Agents)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} does not describe its agents: {error}") from error
    numbers = range(max(agents.values(), default=0) + 1)
    read = [_read_player(path, of_policy(policy, saved), encoder) for policy in numbers]
    return Policies([player for player, _ in read], [interface for _, interface in read], agents)


def _read_player(
    path: Path, saved: State, encoder: networks.EncoderFactory | None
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
    player = Player(spec, networks.network(spec, "compiled", encoder))
    for name, mine in player.selector.parameters.items():
        if getattr(saved.get(name), "shape", None) != mine.shape:
            cause = "Is it the encoder that was trained?" if encoder else "The file is damaged."
            raise InputError(f"the {name} in {path} don't fit the network. {cause}")
    player.selector.adopt(saved)
    return player, interface


def value_units(settings: Mapping[str, Any]) -> ValueUnits:
    known = get_type_hints(ValueUnits)
    given = {
        key: convert(key, settings[key], kind) for key, kind in known.items() if key in settings
    }
    return ValueUnits(**given)


def load_policy(
    folder: RunFolder, checkpoint: str, encoder: networks.EncoderFactory | None
) -> Policy:
    path, saved = folder.policy(checkpoint)
    policies, units, vitals, layer = read_policies(path, saved, encoder), None, Vitals(), Layer({})
    loop_steps = None
    # It can act without either file.
    with suppress(InputError):
        vitals = folder.read_vitals() or vitals
    with suppress(InputError):
        layer = files.read(folder.config).layer
        units = value_units(layer.values)
        loop_steps = convert("loop_steps", layer.values.get("loop_steps"), Count | None)
    save = functools.partial(_save_loaded, saved, layer, vitals)  # so that it can be pickled
    return policies.for_user(units, vitals.has_masks, save, loop_steps)


def _save_loaded(
    saved: State, layer: Layer, vitals: Vitals, target: str | os.PathLike[str]
) -> Path:
    # An older release's config may hold a secret as it was typed.
    config = files.to_toml(layer.values, files.as_saved(layer.env_args))
    return save_policy(saved, config, vitals, target)
