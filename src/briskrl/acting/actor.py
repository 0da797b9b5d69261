"""A collector as a pool's worker: it takes orders, and fills the arrays that come with them."""

import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, NamedTuple

from briskrl.acting.collector import OPPONENT, Collector
from briskrl.acting.selector import ActionSelector
from briskrl.core.arrays import Arrays, Shapes, State, together
from briskrl.core.errors import FAULTS, raised
from briskrl.core.protocols import ActorPostprocess, Call
from briskrl.core.rollout import Episode, Rollout, Slots
from briskrl.envs.vector import VectorEnv


class Report(NamedTuple):
    first: int  # the number of its first column, counted over the whole run
    episodes: list[Episode]  # whose `env` is such a column, of the first policy
    environment_seconds: float
    acting_seconds: float


def _parameter_shapes(selector: ActionSelector) -> Shapes:
    return {name: (array.shape, array.dtype.name) for name, array in selector.parameters.items()}


def callers_of(env: VectorEnv) -> dict[int, Callable[[Call], list[Any]]]:
    """By the number of each instance."""
    return {number: functools.partial(env.call, k) for k, number in enumerate(env.instances)}


def call_each(callers: Mapping[int, Callable[[Call], list[Any]]], message: bytes) -> list[Any]:
    """Takes a pickled `Call`, so that each environment gets arguments of its own."""
    results = []
    for number, caller in sorted(callers.items()):
        call: Call = pickle.loads(message)  # from this run's main process
        try:
            results += caller(call)
        except FAULTS as error:
            raise raised(f"environment {number}, in {call.name}", error) from error
    return results


class Actor:
    def __init__(
        self, collector: Collector, postprocesses: Sequence[ActorPostprocess | None]
    ) -> None:
        """There is a postprocess for each of our policies."""
        self._collector, self._postprocesses = collector, postprocesses
        self.selectors = collector.selectors[: len(postprocesses)]
        self._slots = [
            Slots(selector.spec, policy) for policy, selector in enumerate(self.selectors)
        ]
        self.env, self.reset, self.state = collector.env, collector.reset, collector.state
        self.close: Callable[[], None] = lambda: None  # for whoever hands it the environments

    def shapes(self) -> Shapes:
        """For each policy: its order, its rollout, and the results of any postprocess."""
        own = together(
            Rollout.shapes(selector.spec, selector.length, selector.width)
            | _parameter_shapes(selector)
            | dict.fromkeys(("version", "steps", "horizon"), ((1,), "int64"))
            | (postprocess.shapes() if postprocess else {})
            for selector, postprocess in zip(self.selectors, self._postprocesses, strict=True)
        )
        theirs = together(map(_parameter_shapes, self._collector.selectors[len(self.selectors) :]))
        return own | {OPPONENT + name: shape for name, shape in theirs.items()}

    def work(self, arrays: Arrays) -> Report:
        started, collector = perf_counter(), self._collector
        collector.adopt(arrays)
        rollouts = [slots[arrays] for slots in self._slots]
        progress = float(arrays["steps"][0] / max(arrays["horizon"][0], 1))
        episodes = sorted(collector.collect(rollouts, progress), key=lambda each: each[:2])
        for rollout, postprocess in zip(rollouts, self._postprocesses, strict=True):
            if postprocess:
                postprocess.work(rollout, rollout.extras)
        slots = rollouts[0].width // collector.env.games
        first = collector.env.instances[0] * slots
        if first or slots > 1:
            episodes = [each._replace(env=first + each.env * slots) for each in episodes]
        stepping = collector.environment_seconds
        return Report(first, episodes, stepping, perf_counter() - started - stepping)

    def call(self, message: bytes) -> list[Any]:
        return call_each(callers_of(self.env), message)

    def restore(self, state: State) -> int:
        return self._collector.restore(state["environments"], state["seed"])
