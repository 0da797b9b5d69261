"""Runs a command, and turns its outcome into one message and an exit status."""

import faulthandler
import functools
import gc
import json
import os
import re
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from briskrl.cli import parser
from briskrl.core import secrets
from briskrl.core.errors import InputError, RunError, unknown
from briskrl.system import start_up
from briskrl.system.interrupts import stopping
from briskrl.system.output import tolerant_output

if TYPE_CHECKING:
    from briskrl.commands.train import Training

_USUAL_THRESHOLD = gc.get_threshold()[0]


def _env_args(args: Namespace) -> dict[str, Any]:
    from briskrl.settings.layers import for_held_out
    from briskrl.settings.values import literal

    arguments = {key: literal(value) for key, value in args.env_arg}
    arguments |= for_held_out({k: literal(v) for k, v in getattr(args, "eval_env_arg", ())})
    secrets.remember(arguments)
    return arguments


def _encoder(args: Namespace) -> Callable[..., Any] | None:
    if args.encoder is None:
        return None
    from briskrl.envs.sources import find
    from briskrl.run.plan.networks import NamedEncoder

    find(args.encoder)
    return NamedEncoder(args.encoder)


def _goal(args: Namespace) -> dict[str, float]:
    from briskrl.settings.values import weights

    return weights(pair for given in args.goal for pair in given.split(","))


def _training(args: Namespace, **named: Any) -> "Training":
    """From the flags that `train` and `tune` share, and those `named`."""
    from briskrl.commands.train import Training, read_config
    from briskrl.settings.layers import layer_of
    from briskrl.settings.values import convert

    shared = ("env", "eval_env", "algo", "preset", "steps", "seed", "init_from", "demonstrations")
    named |= {name: getattr(args, name, None) for name in shared} | {
        "wrappers": args.wrapper or None
    }
    settings = dict(args.set) | ({"goal": ",".join(args.goal)} if args.goal else {})
    if args.cost_limit:
        named["cost_limits"] = {
            key: convert(f"the limit on {key}", limit, float) for key, limit in args.cost_limit
        }
    return Training(
        config=read_config(args.config, args.section),
        flags=layer_of(settings, _env_args(args), **named),
        out=getattr(args, "out", None),
        encoder=_encoder(args),
        cluster=getattr(args, "cluster", None),
    )


def _train_seeds(args: Namespace, training: "Training") -> int:
    from briskrl.commands.seeds import train_seeds
    from briskrl.settings.values import convert
    from briskrl.storage.seeds import Seeds

    count = convert("--seeds", args.seeds, Seeds)
    if training.config.test or "seed" in training.flags.values:
        raise InputError("--seeds trains seeds 0 to K-1: it takes no seed, and no test mode.")
    words = []
    for key, given in vars(args).items():
        if key not in ("command", "version", "env", "seeds", "out", "overwrite", "overwrite_id"):
            for value in given if isinstance(given, list) else [given] * (given is not None):
                text = "=".join(value) if isinstance(value, tuple) else value
                words.append(f"--{key.replace('_', '-')}={text}")
    words += ["--", args.env] if args.env else []
    train_seeds(training, count, words)
    return 0


def _train(args: Namespace) -> int:
    from briskrl.commands.train import train
    from briskrl.storage.trackers import feed

    _end_start_up()
    started = time.perf_counter()
    training = _training(args, seconds=args.seconds, target=args.target, device=args.device)
    training = replace(training, overwrite=args.overwrite, log=feed.chosen(args.log))
    if args.seeds is not None:
        return _train_seeds(args, training)
    train(replace(training, quiet=False, overwrite_id=args.overwrite_id), started)
    return 0


def _tune(args: Namespace) -> int:
    from briskrl.commands.tune.command import tune

    _end_start_up()
    tune(_training(args), args.seconds, args.space, say=functools.partial(print, flush=True))
    return 0


def _eval(args: Namespace) -> int:
    from briskrl.commands.evaluate import describe, evaluate, overrides
    from briskrl.commands.video import Video
    from briskrl.kernels.jit import announcing_compilation
    from briskrl.storage.folder import RunFolder

    _end_start_up()
    folder, is_shown = RunFolder(args.run), args.video is not None or args.watch
    video = Video(folder, args.video, args.watch) if is_shown else None
    # Whatever the environment prints must not get into the JSON.
    with redirect_stdout(sys.stderr), announcing_compilation(print):
        result = evaluate(
            folder,
            args.episodes,
            env=args.env,
            env_args=_env_args(args),
            wrappers=args.wrapper or None,
            changes=overrides(args.seed, args.max_steps, args.info_sums),
            encoder=_encoder(args),
            checkpoint=args.checkpoint,
            greedy=not args.sample,
            goal=_goal(args),
            video=video,
            opponent=args.opponent,
            baseline=args.baseline,
        )
    notes = video.notes if video else []
    print(json.dumps(result) if args.json else "\n".join([describe(result), *notes]))
    return 0


def _settings(args: Namespace) -> int:
    from briskrl.commands.settings import describe

    _end_start_up()
    print(describe(_training(args)))
    return 0


def _check(args: Namespace) -> int:
    from briskrl.commands.check import check

    _end_start_up()
    return 0 if check(args.env, _env_args(args), args.wrapper) else 1


def _diagnose(args: Namespace) -> int:
    from briskrl.commands.diagnose import as_json, diagnose

    diagnosis = diagnose(path := Path(args.run).expanduser())
    print(as_json(diagnosis, path) if args.json else diagnosis)
    return 0


def _report(args: Namespace) -> int:
    from briskrl.commands.report import report

    print(f"The report on {report(args.runs, args.out)} run(s) is in {args.out}")
    return 0


def _export(args: Namespace) -> int:
    from briskrl.commands.export import export
    from briskrl.storage.folder import RunFolder

    choices = (args.checkpoint, _encoder(args), _goal(args), args.mask, args.agent, args.name)
    print(export(RunFolder(args.run), args.out, *choices))
    return 0


_COMMANDS = {
    "train": _train,
    "tune": _tune,
    "settings": _settings,
    "eval": _eval,
    "check": _check,
    "diagnose": _diagnose,
    "report": _report,
    "export": _export,
}


@contextmanager
def _without_our_flags() -> Iterator[None]:
    """The user's code may parse the command line for itself."""
    flags, sys.argv[1:] = sys.argv[1:], []
    try:
        yield
    finally:
        sys.argv[1:] = flags


def _end_start_up() -> None:
    """Comes after a command's imports, and before any of the user's code."""
    if gc.get_threshold()[0] == start_up.THRESHOLD:
        gc.freeze()
        gc.set_threshold(_USUAL_THRESHOLD)


def run(words: Sequence[str], overwrite_id: str = "") -> int:
    try:
        if words and not words[0].startswith("-") and words[0] not in _COMMANDS:
            raise unknown("command", words[0], _COMMANDS)
        for word in words:  # a usage error quotes what it can't read
            key, *value = re.split("[=:]", re.sub("^--(eval-)?env-arg=", "", word), maxsplit=1)
            secrets.remember({key: "".join(value)})
        grammar = parser.build()
        args = grammar.parse_args(words)
        args.overwrite_id = overwrite_id
        if args.command:
            with _without_our_flags(), stopping():
                return _COMMANDS[args.command](args)
        if args.version:
            from importlib.metadata import version

            print(version("briskrl"))
        else:
            grammar.print_help()
        return 0
    except (InputError, RunError, OSError) as error:
        with tolerant_output():
            print(f"briskrl: error: {error}", file=sys.stderr, flush=True)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        print(f"briskrl: error: out of memory. {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def main(overwrite_id: str = "") -> NoReturn:
    # OpenBLAS starts a spinning thread for each core as it loads, and we would use none of them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # After an update, PyTorch's threads would spin for 8 ms on the cores that the actors need.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    gc.set_threshold(start_up.THRESHOLD)
    if sys.stderr:
        faulthandler.enable(all_threads=False)  # a simulator may crash before there is a run folder
    try:
        sys.exit(run(sys.argv[1:], overwrite_id))
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # all is saved by now
