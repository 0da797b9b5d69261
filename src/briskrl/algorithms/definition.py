"""An algorithm's definition: one value that says all about it."""

import dataclasses
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, get_args

from briskrl.algorithms import BUILT_IN
from briskrl.algorithms.design import Design, Problem, actor_critic
from briskrl.algorithms.settings import LearnerSettings
from briskrl.algorithms.setup import Setup
from briskrl.core.arrays import Doubles
from briskrl.core.errors import InputError
from briskrl.core.model import why_no_kernel
from briskrl.core.protocols import ActorPostprocess
from briskrl.core.rollout import Rollout
from briskrl.core.specs import ActionKind


class Learner(Protocol):
    """The model, the normaliser and `setup.rng` are saved for it.

    One with more to remember has `state` and `restore`. One with a replay has it as its `store`.
    """

    @property
    def signals(self) -> tuple[str, ...]: ...

    def learn(self, rollout: Rollout, steps: int) -> Doubles:
        """Returns a row of `signals` for each update made. `steps` came before this rollout."""


@dataclass(frozen=True, kw_only=True)
class Algorithm:
    """What `--algo FILE.py:NAME` and `briskrl.train(algo=...)` take.

    Attributes:
        name: Names its runs.
        settings: A subclass of `LearnerSettings`.
        learner: Makes a `Learner` from a `Setup`.
        objectives: The classes of the losses that the learner fits. They decide the engine. A
            built-in learner makes its objectives from these, so a subclass here changes its loss.
        actions: The kinds of action space that it can act in.
        defaults: Settings, laid over the preset's. A table within it is for tasks with that trait.
        presets: The name of its tables in the preset files, if it has any.
        design: Gives the heads, the action distribution and any extra columns of the record.
        needs_hidden_layers: Whether its heads need layers of their own, even on an encoder.
        takes_cost_limits: Whether its learner keeps them.
        takes_critic_inputs: Whether its learner shows its critic the inputs that are for it alone.
        postprocess: Makes the work, if any, that an actor of that width does after each rollout.
    """

    name: str
    settings: type[LearnerSettings] = LearnerSettings
    learner: Callable[[Setup], Learner]
    objectives: tuple[type, ...] = ()
    actions: tuple[ActionKind, ...] = get_args(ActionKind)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    presets: str | None = None
    design: Callable[[Any, Problem], Design] = actor_critic
    needs_hidden_layers: bool = False
    takes_cost_limits: bool = False
    takes_critic_inputs: bool = False
    postprocess: Callable[[Setup, int], ActorPostprocess | None] | None = None

    def __post_init__(self) -> None:
        if fault := self._fault():
            raise InputError(f"the algorithm {self.name!s:.80} is not complete: {fault}.")

    def why_no_kernels(self) -> str | None:
        """Why it can't train on the compiled engine, if it can't."""
        reasons = map(why_no_kernel, self.objectives)
        return next(filter(None, reasons), None) if self.objectives else "it lists no objectives"

    def _fault(self) -> str | None:
        if not (isinstance(self.name, str) and self.name.strip()):
            return "its `name` must be text"
        if not (inspect.isclass(self.settings) and issubclass(self.settings, LearnerSettings)):
            return "its `settings` must be a subclass of LearnerSettings"
        for setting in dataclasses.fields(self.settings):
            if setting.default is setting.default_factory is dataclasses.MISSING:
                return f"its setting {setting.name} has no default"
        if not callable(self.learner):
            return "its `learner` must be a class, made from a Setup"
        if inspect.isclass(self.learner) and (fault := learner_fault(self.learner)):
            return fault
        if not (
            isinstance(self.objectives, tuple | list) and all(map(inspect.isclass, self.objectives))
        ):
            return "its `objectives` must be a tuple of classes, such as (MyLoss,)"
        for objective in self.objectives:
            for needed in ("loss", "signals"):
                if not hasattr(objective, needed):
                    return f"its objective {objective.__name__} has no `{needed}`"
        if not (self.actions and set(self.actions) <= set(get_args(ActionKind))):
            return f"its `actions` must be a tuple of: {', '.join(get_args(ActionKind))}"
        if not isinstance(self.defaults, Mapping):
            return "its `defaults` must be a dict of settings"
        return None


def learner_fault(learner: type) -> str | None:
    if not callable(getattr(learner, "learn", None)):
        return f"its learner {learner.__name__} has no method `learn(rollout, steps)`"
    for has, lacks in (("state", "restore"), ("restore", "state")):
        if hasattr(learner, has) and not hasattr(learner, lacks):
            return f"its learner {learner.__name__} has `{has}`, but no `{lacks}`"
    return None


def built_in(name: str) -> Algorithm:
    algorithm: Algorithm = pkgutil.resolve_name(BUILT_IN[name])
    return algorithm
