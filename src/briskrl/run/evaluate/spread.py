"""Evaluation on all of a run's processes, which would otherwise wait for it.

An episode depends only on its number, so the scores are those that one process would give.
"""

import functools
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from briskrl.acting.collector import EpisodeResult, EvaluationConfig
from briskrl.core.arrays import Arrays
from briskrl.pools.local import LocalPool
from briskrl.run.evaluate.evaluator import Episodes, Evaluator
from briskrl.system.interrupts import Stop

_ROLLOUTS = 2  # in a turn, which a signal waits for


class _Start(NamedTuple):
    make: Callable[[], Evaluator]
    parameters: Arrays
    config: EvaluationConfig


def _take_turn(start: _Start | None, kept: dict[str, Any]) -> list[EpisodeResult] | None:
    """Plays on, and returns the episode if it has ended. After a restart it returns None."""
    if start:
        if "evaluator" not in kept:
            kept["evaluator"] = start.make()
        kept["evaluator"].adopt(start.parameters)
        kept["episode"] = kept["evaluator"].collector.evaluate(start.config)
    if "episode" not in kept:
        return None
    return list(chain.from_iterable(islice(kept["episode"], _ROLLOUTS)))


def spread_over(pool: LocalPool, make: Callable[[], Evaluator], stop: Stop) -> Episodes:
    """Each process will `make` an evaluator of its own, on an environment of one game."""

    def episodes(parameters: Arrays, config: EvaluationConfig) -> Iterator[EpisodeResult]:
        waiting, ended = list(range(config.episodes)), dict[int, EpisodeResult]()
        playing: dict[int, int] = {}  # each process's episode
        for wanted in range(config.episodes):
            while wanted not in ended:
                errands = {worker: functools.partial(_take_turn, None) for worker in playing}
                for worker in range(pool.size):
                    if worker not in playing and waiting:
                        playing[worker] = number = waiting.pop(0)
                        own = config._replace(first=number, episodes=number + 1)
                        start = _Start(make, parameters, own)
                        errands[worker] = functools.partial(_take_turn, start)
                replies = stop.after(functools.partial(pool.run_errands, errands))
                for worker, reply in replies.items():
                    if reply is None:
                        waiting.insert(0, playing.pop(worker))
                    elif reply:
                        ended[playing.pop(worker)] = reply[0]
            yield ended.pop(wanted)

    return episodes
