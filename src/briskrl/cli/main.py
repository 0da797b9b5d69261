"""Runs a command, and turns its outcome into one message and an exit status."""

import gc
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

import briskrl
from briskrl.cli import parser
from briskrl.core.errors import InputError, RunError, unknown


def _env_args(args: Namespace) -> dict[str, Any]:
    from briskrl.settings.values import literal

    return {key: literal(value) for key, value in args.env_arg}


def _encoder(args: Namespace) -> Callable[..., Any] | None:
    if args.encoder is None:
        return None
    from briskrl.build.model import NamedEncoder
    from briskrl.envs.sources import find

    find(args.encoder)
    return NamedEncoder(args.encoder)


def _train(args: Namespace) -> int:
    passed = ("algo", "preset", "config", "steps", "seconds", "target", "seed", "out", "device")
    briskrl.train(
        args.env,
        **{name: getattr(args, name) for name in passed},
        section=args.section,
        cluster=args.cluster,
        settings=dict(args.set) | ({"goal": ",".join(args.goal)} if args.goal else {}),
        env_args=_env_args(args) if args.env_arg else None,
        encoder=_encoder(args),
    )
    return 0


def _eval(args: Namespace) -> int:
    from briskrl.commands.evaluate import describe, evaluate
    from briskrl.core.ranges import Count, Natural
    from briskrl.kernels.jit import announcing_compilation
    from briskrl.runs.folder import RunFolder
    from briskrl.settings.values import convert, weights

    changes = {}
    if args.seed is not None:
        changes["seed"] = convert("--seed", args.seed, Natural)
    if args.max_steps is not None:
        changes["eval_max_steps"] = convert("--max-steps", args.max_steps, Count)
    # Whatever the environment prints must not get into the JSON.
    with redirect_stdout(sys.stderr), announcing_compilation(print):
        result = evaluate(
            RunFolder(args.run),
            convert("--episodes", args.episodes, Count),
            env=args.env,
            env_args=_env_args(args),
            changes=changes,
            encoder=_encoder(args),
            checkpoint=args.checkpoint,
            greedy=not args.sample,
            goal=weights(pair for given in args.goal for pair in given.split(",")),
        )
    print(json.dumps(result) if args.json else describe(result))
    return 0


def _check(args: Namespace) -> int:
    from briskrl.commands.check import check

    return 0 if check(args.env, _env_args(args)) else 1


_COMMANDS = {"train": _train, "eval": _eval, "check": _check}


def run(words: Sequence[str]) -> int:
    try:
        if words and not words[0].startswith("-") and words[0] not in _COMMANDS:
            raise unknown("command", words[0], _COMMANDS)
        grammar = parser.build()
        args = grammar.parse_args(words)
        if args.command:
            return _COMMANDS[args.command](args)
        if args.version:
            from importlib.metadata import version

            print(version("briskrl"))
        else:
            grammar.print_help()
        return 0
    except (InputError, RunError, OSError) as error:
        print(f"briskrl: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130


def main() -> NoReturn:
    # OpenBLAS starts a spinning thread for each core as it loads, and we would use none of them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # After an update, PyTorch's threads would spin for 8 ms on the cores that the actors need.
    os.environ.setdefault("GOMP_SPINCOUNT", "30000")
    # Imports make some 300,000 objects that all stay, and the collector would keep visiting them.
    gc.set_threshold(100_000)
    sys.exit(run(sys.argv[1:]))
