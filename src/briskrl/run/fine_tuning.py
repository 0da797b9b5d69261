"""The trained run that a new one starts from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.agent import Agent
from briskrl.core.arrays import State
from briskrl.core.errors import MALFORMED, InputError
from briskrl.core.specs import PolicySpec
from briskrl.envs.spaces.codecs import Interface
from briskrl.run import display
from briskrl.run.recipe import Recipe
from briskrl.run.saved import describe_policy
from briskrl.settings import files
from briskrl.settings.layers import Layer
from briskrl.storage.folder import RunFolder


def algorithm_of(*runs: str | Path) -> dict[str, str]:
    """As a setting, from the first of these that is there, if it is built in."""
    for folder in map(RunFolder, runs):
        if folder.config.is_file():
            name = str(files.read(folder.config).layer.values.get("algo")).lower()
            return {"algo": name} if name in BUILT_IN else {}
    return {}


def _spaces(interface: Interface) -> dict[str, Any]:
    actions = interface.actions
    return {
        **{f"{leaf.name}'s shape": leaf.shape for leaf in interface.leaves},
        **{f"{leaf.name}'s choices": leaf.counts or None for leaf in interface.leaves},
        **{f"{leaf.name}'s first choices": leaf.starts or None for leaf in interface.leaves},
        **{f"{leaf.name}'s kind": (leaf.kind, leaf.channels_last) for leaf in interface.leaves},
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
        for name in ("network", "stack", "differences", "encoder_norm", "memory")
    }
    described["kind of policy"] = msgspec.to_builtins(spec.distribution)["kind"]
    described["heads"] = [head.name for head in spec.heads]
    described["inputs"] = spec.inputs
    for head in spec.heads:
        names = ("hidden", "activation", "norm", "outputs")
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
        describe_policy(checkpoint, policy)
        if "spec@1" in policy:
            raise InputError(f"can't start from {folder.path}, which has several policies.")
        if not np.isfinite(policy["weights"]).all():
            raise InputError(f"the weights in {checkpoint} are not finite.")
        settings, agent = files.read(folder.config).layer, {}
        with suppress(InputError):  # its policy is enough
            agent = next(folder.saves("algorithm"), (None, {}))[1]
        origin = {key: str(settings.values.get(key)) for key in ("env", "algo")}
        origin |= {"run": str(folder.root.resolve()), "checkpoint": checkpoint.name}
        return cls(folder.path, settings, policy, agent, origin)

    def require_fit(self, recipe: Recipe) -> None:
        spec, interface = describe_policy(self.path, self.policy)
        for what, old, new in (
            ("other spaces", _spaces(interface), _spaces(recipe.task.interface)),
            ("another network", _network(spec), _network(recipe.spec)),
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
        if self.policy["weights"].shape != agent.setup.model.weights().shape:
            raise InputError(f"the weights of {self.path} don't fit. Is it the same encoder?")
        try:
            agent.inherit(self.policy, self.agent)
        except MALFORMED as error:
            raise InputError(
                f"the checkpoint of {self.path} is malformed: {error!r:.200}"
            ) from error
