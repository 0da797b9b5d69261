"""How much a second thread speeds up learning on Pong."""

from concurrent.futures import ThreadPoolExecutor
from statistics import median

from benchmarks.atari import PONG
from benchmarks.harness import Result, train

_BRIEF, _STEPS, _ROUNDS = 3072, 24_576, 3


def _learning_seconds(threads: int, workers: int = 1) -> float:
    """For `_STEPS`. A brief run's are taken off, since its first update loads the kernels."""
    words = [f"--set={each}" for each in (f"threads={threads}", f"workers={workers}")]
    brief, long = (
        train(PONG, "--steps", steps, "--set=eval_episodes=0", *words)["time"]["learning"]
        for steps in (_BRIEF, _BRIEF + _STEPS)
    )
    return long - brief


def threads() -> Result:
    """Two runs at once, of one thread each, show what this machine's second core can give."""
    _learning_seconds(threads=2)  # compiles the kernels
    rounds = []
    for _ in range(_ROUNDS):
        with ThreadPoolExecutor() as pool:
            apart = median(pool.map(_learning_seconds, (1, 1), (0, 0)))
        rounds.append((_learning_seconds(threads=1), _learning_seconds(threads=2), apart))
    one, two, apart = map(median, zip(*rounds, strict=True))
    return {"gain": one / two, "gain_apart": 2 * one / apart, "us_per_step": 1e6 * two / _STEPS}
