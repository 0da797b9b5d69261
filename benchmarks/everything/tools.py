"""The commands and functions around a run. A floor is the plainest code that could do the job."""

import csv
import sys
import timeit
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np

import briskrl
from benchmarks.everything.spaces import LENGTH, Blank
from benchmarks.everything.training import Timed, pass_seconds
from benchmarks.harness import fresh_folder, timed

_ENV = "benchmarks.everything.spaces:Blank"
_STEPS, _EPISODES, _UPDATES = 200_000, 100, 4000
_SETTINGS = {"epochs": 1, "max_episode_steps": 20}


def _least(call: Callable[[], object], number: int = 1) -> float:
    return min(timeit.repeat(call, number=number, repeat=2)) / number


def _train(n: int, out: object, more_steps: int = 0) -> briskrl.Run:
    limits = {"steps": _STEPS * n + more_steps, "settings": _SETTINGS | {"horizon": _STEPS}}
    return briskrl.train(_ENV, env_args={"n": n}, algo="ppo", **limits, out=out, quiet=True)


@cache
def _run(n: int) -> briskrl.Run:
    """It has 10,000 episodes for each of `n`."""
    return _train(n, fresh_folder())


@cache
def _start_up() -> float:
    return min(timed(sys.executable, "-c", "import numpy, gymnasium")[0] for _ in range(3))


def _reading(n: int) -> float:
    def read() -> None:
        with (_run(n).path / "episodes.csv").open() as file:
            sum(1 for _ in csv.reader(file))

    return _least(read)


def _acting(n: int) -> float:
    """Three layers in NumPy."""
    x, a, b, c = (np.ones(s, np.float32) for s in ((12 * n,), (12 * n, 64), (64, 64), (64, 5 * n)))
    return _least(lambda: (np.tanh(np.tanh(x @ a) @ b) @ c).argmax(), 1000)


def _formatting(n: int) -> float:
    weights = np.ones(64 * (64 + 17 * n), np.float32) / 3
    return _least(lambda: ",".join(map(repr, weights.tolist())))


def _both(
    name: str,
    call: Callable[..., object],
    words: Callable[..., list],
    floor: Callable[[int], float],
) -> dict[str, Callable[[int], Timed]]:
    """`call` and `words` take a run's path, the scale and a new folder."""

    def given(n: int) -> tuple[Path, int, Path]:
        return _run(n).path, n, Path(fresh_folder())

    def command(n: int) -> Timed:
        line = map(str, words(*given(n)))
        return timed(sys.executable, "-m", "briskrl", *line)[0], _start_up() + floor(n)

    return {
        f"{name}, from Python": lambda n: (_least(lambda: call(*given(n))), floor(n)),
        f"{name}, as a command": command,
    }


def _act(n: int) -> Timed:
    policy, seen = briskrl.load(_run(n)), Blank(n=n).shown[0]
    return _least(partial(policy.act, seen), 1000), _acting(n)


def _act_batch(n: int) -> Timed:
    policy, seen = briskrl.load(_run(1)), np.array(Blank().shown[:LENGTH] * n)
    return _least(partial(policy.act_batch, seen), 100), len(seen) * pass_seconds(
        _run(1)
    ) + _acting(1)


def _load(n: int) -> Timed:
    return _least(partial(briskrl.load, _run(n))), _formatting(n)


def _resume(n: int) -> Timed:
    path, more = _run(n).path, iter(range(2000, 10**6, 2000))
    return _least(lambda: _train(n, path, next(more))), _reading(n)


def _clone(n: int) -> Timed:
    path, count, runs = Path(fresh_folder(), "shown.npz"), 10_000 * n, []
    seen, ends = (
        np.random.default_rng(0).random((count, 12), np.float32),
        np.arange(count) % 100 == 99,
    )
    np.savez(
        path, observations=seen, actions=seen[:, :5].argmax(1), rewards=seen[:, 0], terminals=ends
    )
    job = partial(briskrl.train, _ENV, demonstrations=path, steps=0, quiet=True)
    seconds = _least(lambda: runs.append(job(out=fresh_folder())))
    return seconds, _UPDATES * 256 * 3 * pass_seconds(runs[0])


def _tune(n: int) -> Timed:
    """For a trial, beside training for as many steps."""
    job = {"algo": "ppo", "steps": 4000 * n, "quiet": True}
    search = briskrl.tune(_ENV, seconds=6, **job, out=fresh_folder())
    alone = _least(lambda: briskrl.train(_ENV, **job, out=fresh_folder()))
    return 6 / len([*search.path.rglob("summary.json")]), alone / 2


def cases() -> dict[str, Callable[[int], Timed]]:
    found = {"act": _act, "act_batch": _act_batch, "load": _load}
    found |= _both(
        "eval",
        lambda run, n, out: briskrl.evaluate(run, _EPISODES * n, env=_ENV),
        lambda run, n, out: ["eval", run, f"--episodes={_EPISODES * n}", f"--env={_ENV}"],
        lambda n: _EPISODES * n * 20 * _acting(n),
    )
    found |= _both(
        "report",
        lambda run, n, out: briskrl.report(run, out / "report.html"),
        lambda run, n, out: ["report", run, "--out", out / "report.html"],
        _reading,
    )
    found |= _both(
        "diagnose",
        lambda run, *_: briskrl.diagnose(run),
        lambda run, *_: ["diagnose", run],
        _reading,
    )
    for name in ("policy.h", "policy.onnx"):
        found |= _both(
            f"export {name}",
            lambda run, n, out, name=name: briskrl.export(run, out / name),
            lambda run, n, out, name=name: ["export", run, "--out", out / name],
            _formatting,
        )
    return found | {"resuming": _resume, "cloning": _clone, "tune": _tune}
