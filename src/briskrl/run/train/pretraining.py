"""What a new run may be given to start from: a trained policy, demonstrations, or both."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from briskrl.acting.distributions.histogram import HistogramGreedy
from briskrl.acting.resizing import resized_scaling, resized_spec
from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.agent import Agent
from briskrl.core.arrays import State
from briskrl.core.errors import MALFORMED, InputError
from briskrl.core.specs import POLICY, PolicySpec
from briskrl.engines.architecture import Architecture
from briskrl.envs.spaces import sets
from briskrl.envs.spaces.codecs import Interface
from briskrl.kernels.value_rescaling import unscale
from briskrl.run import display
from briskrl.run.checkpoint.policies import describe_policy
from briskrl.run.display import Display
from briskrl.run.plan.spec import RunSpec
from briskrl.run.train.clock import Clock
from briskrl.run.train.demonstrations import as_rollout, learn_from, most_bytes
from briskrl.settings import files
from briskrl.settings.layers import Layer
from briskrl.settings.resolve import Request
from briskrl.storage import demonstrations
from briskrl.storage.demonstrations import Demonstrations
from briskrl.storage.folder import RunFolder, default_path


def algorithm_of(parent: str | Path, *runs: str | Path) -> dict[str, str]:
    """As a setting, if it is built in: from `parent`, or else from a run that started from it."""
    folder = next((each for each in map(RunFolder, (parent, *runs)) if each.config.is_file()), None)
    name = files.read(folder.config).layer.values.get("algo") if folder else _recorded(parent)
    return {"algo": str(name).lower()} if str(name).lower() in BUILT_IN else {}


def _recorded(parent: str | Path) -> str | None:
    """The algorithm of a deleted run, as its newest child in a default folder recorded it."""
    configs = default_path("", "", "").parent.glob("*-finetuned-*/config.toml")
    for config in sorted(configs, key=lambda path: -path.stat().st_mtime):
        with suppress(InputError, *MALFORMED):
            child, named = RunFolder(config.parent), files.read(config).layer.values["init_from"]
            if RunFolder(named).root.resolve() == RunFolder(parent).root.resolve():
                for _, state in child.saves("session"):
                    return str(state["init_from"]["algo"])
    return None


def _value_range(spec: PolicySpec, policy: State, settings: Layer) -> dict[str, float]:
    """As a setting, what a histogram really covers: by default, that depends on the run."""
    if not isinstance(spec.distribution, HistogramGreedy):
        return {}
    limit, values = spec.distribution.limit, settings.values
    limit = unscale(limit) if values.get("rescale_values") else limit
    reach = limit * float(policy["scaling"][1]) / values.get("reward_scale", 1.0)
    return {"value_range": float(f"{reach:.9g}")}


def _spaces(interface: Interface) -> dict[str, Any]:
    actions = interface.actions
    return {
        **{f"{leaf.name}'s shape": leaf.shape for leaf in interface.leaves},
        **{f"{leaf.name}'s choices": leaf.counts or None for leaf in interface.leaves},
        **{f"{leaf.name}'s first choices": leaf.starts or None for leaf in interface.leaves},
        **{f"{leaf.name}'s kind": (leaf.kind, leaf.channels_last) for leaf in interface.leaves},
        "sets, and the pointer's": (interface.sets, interface.pointer),
        "screen": interface.screen and interface.screen.frame,
        "game variables": interface.variables,
        "parts of an action": [leaf.name for leaf in actions.leaves] or None,
        "choices of action": actions.counts or None,
        "first actions": actions.starts or None,
        "buttons": actions.buttons or None,
        "actions' bounds": (actions.low, actions.high) if actions.low else None,
        "scale_actions": actions.is_scaled,
    }


def _network(spec: PolicySpec) -> dict[str, Any]:
    described = {
        name: getattr(spec, name)
        for name in ("network", "stack", "differences", "covers_edges", "encoder_norm", "memory")
    }
    described["kind of policy"] = msgspec.to_builtins(spec.distribution)["kind"]
    described["heads"] = [head.name for head in spec.heads]
    described["inputs"] = spec.inputs
    for head in spec.heads:
        # A limit, or inputs of its own, change a critic and leave the policy as it is.
        names = ("hidden", "activation", "norm", *["outputs"] * (head.name == POLICY))
        described |= {f"{head.name} head's {name}": getattr(head, name) for name in names}
    return described


@dataclass(frozen=True)
class Parent:
    path: Path
    settings: Layer
    policy: State  # its best
    agent: State  # from its latest checkpoint
    origin: dict[str, Any]  # for the new run's summary

    @classmethod
    def read(cls, name: str) -> "Parent":
        folder = RunFolder(name)
        checkpoint, policy = folder.policy("best")
        spec, _ = describe_policy(checkpoint, policy)
        if "spec@1" in policy:
            raise InputError(f"can't start from {folder.path}, which has several policies.")
        if not np.isfinite(policy["weights"]).all():
            raise InputError(f"the weights in {checkpoint} are not finite.")
        settings, agent = files.read(folder.config).layer, {}
        with suppress(*MALFORMED):  # a setting of the wrong type is refused later, by name
            settings.values |= _value_range(spec, policy, settings)
        with suppress(InputError):  # its policy is enough
            agent = next(folder.saves("algorithm"), (None, {}))[1]
        origin = {key: str(settings.values.get(key)) for key in ("env", "algo")}
        origin |= {"run": str(folder.root.resolve()), "checkpoint": checkpoint.name}
        return cls(folder.path, settings, policy, agent, origin)

    def resized_for(self, wanted: Interface) -> "Parent":
        spec, old = describe_policy(self.path, self.policy)
        if not old.sets or len(old.sets) != len(wanted.sets):
            return self
        new = sets.resized(old, sets.rows_of(wanted))
        own = {"spec": resized_spec(spec, new), "interface": new}
        scaling = resized_scaling(self.policy["scaling"], spec, old, new)
        return replace(self, policy=self.policy | msgspec.to_builtins(own) | {"scaling": scaling})

    def require_fit(self, run_spec: RunSpec) -> None:
        spec, interface = describe_policy(self.path, self.policy)
        for what, old, new in (
            ("other spaces", _spaces(interface), _spaces(run_spec.task.interface)),
            ("another network", _network(spec), _network(run_spec.policy)),
        ):
            keys = [key for key in old | new if old.get(key) != new.get(key)]
            texts = ((key, display.text(old.get(key)), display.text(new.get(key))) for key in keys)
            lines = [
                f"  {key}: {theirs:.200} there, {ours:.200} here" for key, theirs, ours in texts
            ]
            if lines:
                raise InputError(
                    f"can't start from {self.path}, whose policy has {what}.\n" + "\n".join(lines)
                )

    def hand_over(self, agent: Agent) -> None:
        try:
            agent.inherit(self._fitted_to(agent), self.agent)
        except MALFORMED as error:
            raise InputError(
                f"the checkpoint of {self.path} is malformed: {error!r:.200}"
            ) from error

    def _fitted_to(self, agent: Agent) -> State:
        """Its parameters, with the agent's own first ones for any critic of another shape."""
        old, new = (
            Architecture(describe_policy(self.path, self.policy)[0]),
            Architecture(agent.setup.spec),
        )
        theirs, ours = self.policy["weights"], agent.setup.model.weights().copy()
        if len(theirs) == len(ours) and old.spec.columns == new.spec.columns:
            return self.policy
        if new.spec.network == "custom":  # whose weights an architecture can't place
            raise InputError(
                f"the weights of {self.path} don't fit. Is it the same encoder, with the same "
                "number of limits and the same critic_inputs?"
            )
        ours[: new.spans[POLICY].stop] = theirs[: old.spans[POLICY].stop]
        scaling, shared = agent.setup.normalizer.scaling.vector.copy(), 2 + 3 * new.spec.features
        scaling[:shared] = self.policy["scaling"][:shared]
        return {"weights": ours, "scaling": scaling}


@dataclass(frozen=True)
class Pretraining:
    """It holds all that it needs, so it can be sent to a machine that has none of the files."""

    parent: Parent | None = None
    demonstrations: Demonstrations | None = None

    @classmethod
    def read(cls, request: Request) -> "Pretraining":
        parent, shown = (request.values.get(key) for key in ("init_from", "demonstrations"))
        return cls(
            parent=Parent.read(parent) if parent else None,
            demonstrations=demonstrations.read(shown, most_bytes()) if shown else None,
        )

    def shape(self, request: Request) -> None:
        if self.parent:
            request.take_shape_of(self.parent.settings)

    def prepare(self, run_spec: RunSpec) -> Callable[[Agent, Display, Clock], list[str]]:
        """Refuses what doesn't fit. The function that it returns trains, and says what it did."""
        parent, given = self.parent, self.demonstrations
        if parent:
            parent = parent.resized_for(run_spec.task.interface)
            parent.require_fit(run_spec)
        steps = as_rollout(given, run_spec) if given else None

        def train(agent: Agent, display: Display, clock: Clock) -> list[str]:
            notes = []
            if parent:
                parent.hand_over(agent)
                notes.append(f"It starts from the best policy of {parent.path}, with its scaling.")
            if given and steps:
                notes += learn_from(given, steps, run_spec, agent, display, clock)
            return notes

        return train
