"""What passes between the loop and any kind of actor."""

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from briskrl.acting.selector import ActionSelector
from briskrl.core.arrays import Arrays, Shapes
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import ActorPostprocess, Call
from briskrl.core.rollout import Episode, Rollout

OPPONENT = "opponent "
"""Comes before the name of each parameter of the earlier policy that self-play is to face."""


class Report(NamedTuple):
    first: int  # the number of its first column, counted over the whole run
    episodes: list[Episode]
    environment_seconds: float
    acting_seconds: float


class _Called(Protocol):
    def call(self, call: Call) -> Any: ...


def parameter_shapes(selector: ActionSelector) -> Shapes:
    return {name: (array.shape, array.dtype.name) for name, array in selector.parameters.items()}


def slot_shapes(selector: ActionSelector, postprocess: ActorPostprocess | None) -> Shapes:
    """For one policy: the order, its rollout, and the results of any postprocess."""
    return Rollout.shapes(selector.spec, selector.length, selector.width) | {
        **parameter_shapes(selector),
        **dict.fromkeys(("version", "steps", "horizon"), ((1,), "int64")),
        **(postprocess.shapes() if postprocess else {}),
    }


def progress_of(order: Arrays) -> float:
    """Through the schedules."""
    return float(order["steps"][0] / max(order["horizon"][0], 1))


def call_each(envs: Sequence[_Called], first: int, message: bytes) -> list[Any]:
    """Takes a pickled `Call`, so that each environment gets arguments of its own."""
    results = []
    for number, env in enumerate(envs, first):
        call: Call = pickle.loads(message)  # from this run's main process
        try:
            results.append(env.call(call))
        except FAULTS as error:
            raise raised(f"environment {number}, in {call.name}", error) from error
    return results
