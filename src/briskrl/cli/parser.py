"""The command line's grammar. It imports nothing heavy, so `--help` is instant."""

import argparse
from typing import Any, NoReturn

from briskrl.algorithms import BUILT_IN
from briskrl.core.errors import InputError, unknown

_ENV = "a Gymnasium id, file.py:Name, module:name, or a Doom scenario or its .cfg"
_LOG = "a run folder, a folder of seeds or runs, or a CSV from Intel Coach or Stable-Baselines3"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")

    def parse_known_args(self, *args: Any, **kwargs: Any) -> Any:
        parsed, extra = super().parse_known_args(*args, **kwargs)
        for word in extra:
            from briskrl.settings.meanings import meanings

            name, flags = word.partition("=")[0], self._option_string_actions
            if "--set" in flags and (key := name.lstrip("-").replace("-", "_")) in meanings():
                raise InputError(f"{key} is a setting. Give each one as --set {key}=VALUE.")
            if word.startswith("--"):
                raise unknown("flag", name, flags)
        return parsed, extra


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} should be KEY=VALUE")
    return key.strip(), value


def build() -> argparse.ArgumentParser:
    parser = _Parser(prog="briskrl", description="Deep reinforcement learning, briskly.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about, allow_abbrev=False)

    pairs: dict[str, Any] = {
        "action": "append",
        "type": _pair,
        "default": [],
        "metavar": "KEY=VALUE",
    }
    train = command("train", "Train a policy until the first limit. The same command resumes it.")
    tune = command("tune", "Search for good settings. The same command resumes it.")
    settings = command("settings", "List the settings for ENV, or explain the one that you name.")
    for add in (train.add_argument, tune.add_argument, settings.add_argument):
        add("env", nargs="?", metavar="ENV", help=_ENV)
        add(
            "--algo", metavar="NAME", help=f"auto (default), {', '.join(BUILT_IN)}, or FILE.py:NAME"
        )
        add("--preset", metavar="NAME", help="fast (default), paper or sb3")
        add("--config", metavar="FILE", help="TOML, JoyRL's YAML, or JSON; flags override it")
        add("--section", metavar="NAME", help="the part of a JSON config file to run")
        add("--init-from", metavar="RUN", help="start from the policy of that run")
        add("--demonstrations", metavar="PATH", help="clone a Minari dataset or an .npz file first")
        add("--eval-env", metavar="ENV", help="a held-out environment, which picks the checkpoint")
        add("--eval-env-arg", **pairs, help="pass an argument to the held-out environment")
        limits: dict[str, Any] = pairs | {"metavar": "KEY=NUMBER"}
        add(
            "--cost-limit", **limits, help="keep the mean of an episode's sum of info[KEY] under it"
        )

    add = train.add_argument
    add("--set", **pairs, help="change a setting; `briskrl settings` lists them")
    add("--steps", metavar="N", help="stop after N steps; schedules stretch to fit")
    add("--seconds", metavar="S", help="stop after S seconds")
    add("--target", metavar="SCORE", help="stop when fresh episodes confirm SCORE")
    seeding = train.add_mutually_exclusive_group()
    seeding.add_argument("--seed", metavar="N", help="default: 0")
    seeding.add_argument("--seeds", metavar="K", help="train seeds 0 to K-1, which share the cores")
    add("--out", metavar="DIR", help="default: runs/<env>-<algo>-<seed>, or ...-seeds")
    add("--overwrite", action="store_true", help="start afresh, even if the folder holds a run")
    add("--log", metavar="NAME", action="append", default=[], help="wandb or mlflow")
    add("--device", metavar="NAME", help="auto (default), cpu, cuda, cuda:N or mps")
    add("--cluster", metavar="ADDRESS", help="put the actors, or the seeds, on Ray at HOST:PORT")

    settings.add_argument("--set", **pairs, help="change a setting")

    add = tune.add_argument
    add("--set", **pairs, help="hold a setting fixed")
    add("--space", metavar="FILE", help="TOML: the settings to search, in place of the usual ones")
    add("--steps", metavar="N", help="of one trial; default: the preset's budget")
    add("--seconds", metavar="S", required=True, help="of the whole search")
    add("--seed", metavar="N", help="of the search; default: 0")
    add("--out", metavar="DIR", help="default: runs/<env>-<algo>-search")
    add("--cluster", metavar="ADDRESS", help="put the trials on the Ray cluster at HOST:PORT")

    evaluate = command("eval", "Score a saved policy.")
    add = evaluate.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--episodes", metavar="N", help="default: 10, or 100 with a baseline")
    add("--baseline", metavar="FILE.py:NAME", help="compare with your own rule, on the same seeds")
    add("--info-sums", metavar="KEY,KEY", help="add these up from info; default: the run's own")
    add("--env", metavar="ENV", help=f"{_ENV}; default: the id that the run was trained on")
    add("--opponent", metavar="random|RUN", help="for several agents: play each side against it")
    add("--sample", action="store_true", help="sample actions; default: greedy")
    add("--seed", metavar="N", help="default: the run's")
    add("--max-steps", metavar="N", help="cut episodes short; default: the run's eval_max_steps")
    add("--video", metavar="FILE", help="record the episodes, as .mp4 or .gif")
    add("--watch", action="store_true", help="show the episodes in a window")
    add("--json", action="store_true", help="print one JSON object")

    check = command("check", "Look for what would stop an environment from training.")
    check.add_argument("env", metavar="ENV", help=_ENV)

    diagnose = command("diagnose", "Say why a run isn't learning.")
    diagnose.add_argument("run", metavar="RUN_OR_CSV", help=_LOG)
    diagnose.add_argument("--json", action="store_true", help="print a JSON list of findings")

    report = command("report", "Write one page that shows and compares runs.")
    report.add_argument("runs", nargs="+", metavar="RUN_OR_CSV", help=_LOG)
    report.add_argument("--out", metavar="FILE.html", required=True, help="the page")

    export = command("export", "Write a saved policy as ONNX, or as a C header.")
    add = export.add_argument
    add("run", metavar="RUN", help="a run folder")
    add("--out", metavar="FILE", required=True, help="the model: .onnx or .h")
    add("--name", metavar="PREFIX", help="of the names in a C header; default: policy")
    add("--agent", metavar="NAME", help="whose policy, if the agents have several")
    add("--mask", action="store_true", help="take a legal-action mask, even if training saw none")

    for each in (evaluate, export):
        each.add_argument(
            "--checkpoint",
            metavar="NAME",
            default="best",
            help="best (default), latest, or a former best",
        )
    for each in (train, tune, settings, evaluate, check):
        each.add_argument("--env-arg", **pairs, help="pass an argument to the environment")
        each.add_argument(
            "--wrapper",
            action="append",
            default=[],
            metavar="MODULE:NAME",
            help="wrap the environment; the first is the innermost",
        )
    for each in (train, tune, settings, evaluate, export):
        each.add_argument("--encoder", metavar="FILE.py:NAME", help="a custom torch encoder")
        each.add_argument(
            "--goal",
            action="append",
            default=[],
            metavar="NAME=WEIGHT",
            help="for dfp: what a measurement is worth; those not named are worth 0",
        )
    return parser
