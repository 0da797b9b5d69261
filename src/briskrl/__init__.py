"""briskrl: deep reinforcement learning in the least wall-clock time.

The names here and in `briskrl.extend` are the whole public interface. Heavy libraries load when a
function is called.
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from briskrl.core.errors import InputError, RunError
from briskrl.core.results import Diagnosis, Evaluation, Finding, Progress, Run, Search
from briskrl.system.start_up import importing

if TYPE_CHECKING:
    import gymnasium

    from briskrl.acting.policy import Policy
    from briskrl.algorithms.definition import Algorithm

__all__ = [
    "Diagnosis",
    "Evaluation",
    "Finding",
    "InputError",
    "Policy",
    "Progress",
    "Run",
    "RunError",
    "Search",
    "compiled_env",
    "diagnose",
    "evaluate",
    "export",
    "load",
    "report",
    "train",
    "tune",
]


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    algo: "str | Algorithm | None" = None,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    seconds: float | None = None,
    target: float | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    device: str | None = None,
    encoder: Callable[..., Any] | None = None,
    callback: Callable[[Progress], bool | None] | None = None,
    quiet: bool = False,
    section: str | None = None,
    cluster: str | None = None,
    overwrite: bool = False,
    init_from: str | os.PathLike[str] | None = None,
    demonstrations: str | os.PathLike[str] | None = None,
    log: str | Iterable[str] | None = None,
    wrappers: Sequence[str | Callable[..., Any]] | None = None,
    eval_env: str | Callable[..., Any] | None = None,
    eval_env_args: Mapping[str, Any] | None = None,
    cost_limits: Mapping[str, float] | None = None,
) -> Run:
    """Trains a policy, and writes a run folder. If the folder holds this run already, it goes on.

    Args:
        env: A Gymnasium id, "file.py:Name", "module:name", a Doom scenario or its .cfg, or a
            class or function that makes an environment, a batch of them or a PettingZoo game.
        algo: "auto" (the default), which races several; a built-in algorithm's name;
            "file.py:Name"; or a `briskrl.extend.Algorithm`.
        preset: "fast" (the default), "paper" or "sb3".
        config: A TOML, YAML or JSON file. It overrides the preset, and arguments override it.
        settings: Any other settings by name, as `--set` takes them.
        steps: Stop after this many steps. It is also the horizon of the schedules.
        seconds: Stop after this long. Without `steps`, the schedules end then too.
        target: Stop when fresh greedy episodes confirm this raw score.
        seed: 0 by default.
        out: The run folder; runs/<env>-<algo>-<seed> by default.
        env_args: Arguments for the environment's constructor.
        device: "auto" (the default), "cpu", "cuda", "cuda:1" and so on, or "mps".
        encoder: A torch module from inputs to features, or a function from their shapes to one.
        callback: Called after each rollout, with a `Progress`. Returning False stops the run.
        quiet: Print nothing.
        section: The part of a JSON config file to run.
        cluster: HOST:PORT of a running Ray cluster, to put the actors on.
        overwrite: Start afresh, even if `out` holds a run. That is kept until this one has saved.
        init_from: A run whose best policy, network and scaling this one starts from.
        demonstrations: A Minari dataset or an .npz file. Its behaviour is cloned first, and it
            fills any replay. With `steps=0`, that is all.
        log: "wandb", "mlflow" or both, which then get the settings, the curves and the summary.
        wrappers: Each is "module:name", or a class or function that takes an environment. The
            first is the innermost.
        eval_env: A held-out environment, which chooses the best checkpoint and judges `target`.
        eval_env_args: Its arguments. Without `eval_env`, they are laid over `env_args`.
        cost_limits: For keys of `info`, the most that an episode's sum may be on average.

    Raises:
        InputError: The request can't work. Nothing has been written.
        RunError: The environment broke, training diverged, or the disk is full.
    """
    started = time.perf_counter()
    with importing():
        from briskrl.commands import train as command
        from briskrl.settings.layers import for_held_out, layer_of
        from briskrl.storage.trackers import feed

    flags = layer_of(
        settings,
        dict(env_args or {}) | for_held_out(eval_env_args),
        eval_env=eval_env,
        cost_limits=cost_limits,
        env=env,
        wrappers=wrappers,
        algo=algo,
        preset=preset,
        seed=seed,
        device=device,
        steps=steps,
        seconds=seconds,
        target=target,
        init_from=init_from,
        demonstrations=demonstrations,
    )
    job = command.Training(
        config=command.read_config(config, section),
        flags=flags,
        out=out,
        encoder=encoder,
        callback=callback,
        quiet=quiet,
        cluster=cluster,
        overwrite=overwrite,
        log=feed.chosen(log),
    )
    return command.train(job, started)


def tune(
    env: str | Callable[..., Any] | None = None,
    *,
    seconds: float,
    steps: int | None = None,
    algo: "str | Algorithm | None" = None,
    preset: str | None = None,
    config: str | os.PathLike[str] | None = None,
    section: str | None = None,
    settings: Mapping[str, Any] | None = None,
    space: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    encoder: Callable[..., Any] | None = None,
    init_from: str | os.PathLike[str] | None = None,
    demonstrations: str | os.PathLike[str] | None = None,
    cluster: str | None = None,
    quiet: bool = True,
    wrappers: Sequence[str | Callable[..., Any]] | None = None,
    eval_env: str | Callable[..., Any] | None = None,
    eval_env_args: Mapping[str, Any] | None = None,
    cost_limits: Mapping[str, float] | None = None,
) -> Search:
    """Searches for good settings. If `out` holds this search already, it goes on.

    Args:
        seconds: For the whole search.
        steps: For one trial.
        config: Where the search starts.
        settings: Held fixed.
        space: A TOML file, or a dict: for each setting, a list of choices, or a range such as
            {"low": 1e-4, "high": 1e-2, "log": True}. It replaces the algorithm's usual one.
        out: The search's folder; runs/<env>-<algo>-search by default.
        cluster: HOST:PORT of a running Ray cluster, to put the trials on.
        quiet: If False, each trial is printed.

    The other arguments are as for `train`.
    """
    from briskrl.commands.train import Training, read_config
    from briskrl.commands.tune import command
    from briskrl.run.display import Display
    from briskrl.settings.layers import for_held_out, layer_of

    flags = layer_of(
        settings,
        dict(env_args or {}) | for_held_out(eval_env_args),
        eval_env=eval_env,
        cost_limits=cost_limits,
        env=env,
        wrappers=wrappers,
        algo=algo,
        preset=preset,
        seed=seed,
        steps=steps,
        init_from=init_from,
        demonstrations=demonstrations,
    )
    training = Training(
        config=read_config(config, section), flags=flags, out=out, encoder=encoder, cluster=cluster
    )
    return command.tune(training, seconds, space, Display(quiet).say)


def load(
    run: str | os.PathLike[str],
    *,
    checkpoint: str = "best",
    encoder: Callable[..., Any] | None = None,
) -> "Policy":
    """Loads a run's policy, with its preprocessing and normalisers.

    Args:
        run: The run folder.
        checkpoint: "best", "latest", or one of the summary's `former_bests`.
        encoder: The custom encoder that the run was trained with, if it had one.
    """
    with importing():
        from briskrl.run.checkpoint.policies import load_policy
        from briskrl.storage.folder import RunFolder

    return load_policy(RunFolder(run), checkpoint, encoder)


def evaluate(
    run: str | os.PathLike[str],
    episodes: int | None = None,
    *,
    env: str | Callable[..., Any] | None = None,
    env_args: Mapping[str, Any] | None = None,
    checkpoint: str = "best",
    greedy: bool = True,
    seed: int | None = None,
    max_steps: int | None = None,
    goal: Mapping[str, float] | None = None,
    encoder: Callable[..., Any] | None = None,
    video: str | os.PathLike[str] | None = None,
    wrappers: Sequence[str | Callable[..., Any]] | None = None,
    opponent: str | os.PathLike[str] | None = None,
    baseline: str | Callable[..., Any] | None = None,
    info_sums: Sequence[str] | None = None,
) -> Evaluation:
    """Scores a run's policy on fresh episodes.

    Args:
        run: The run folder.
        episodes: How many to play: 10 by default, or 100 with a baseline.
        env: As for `train`. It is the run's own id by default. Your own code must be named again.
        env_args: Laid over those that the run was trained with.
        checkpoint: "best", "latest", or one of the summary's `former_bests`.
        greedy: If False, actions are drawn as in training.
        seed: The run's by default.
        max_steps: Cuts episodes short. It is the run's `eval_max_steps` by default.
        goal: For DFP: weights of the measurements, in place of the run's own.
        encoder: As for `load`.
        video: An .mp4 or .gif file, to record the episodes in.
        wrappers: In place of the run's own. Any but Gymnasium's must be named again.
        opponent: For several agents: "random", or another run. The policy takes each side in
            turn, and `details` has its "wins", "draws" and "losses".
        baseline: Your own rule, to play the same episodes: a function of the observation, a class
            with `__call__` and `reset`, or "file.py:Name". See `details["baseline"]`.
        info_sums: Keys of `info` to add up over each episode, in place of the run's own.
    """
    from briskrl.commands import evaluate as command
    from briskrl.commands.video import Video
    from briskrl.storage.folder import RunFolder

    folder = RunFolder(run)
    details = command.evaluate(
        folder,
        episodes,
        env=env,
        env_args=env_args,
        wrappers=wrappers,
        changes=command.overrides(seed, max_steps, info_sums),
        encoder=encoder,
        checkpoint=checkpoint,
        greedy=greedy,
        goal=goal,
        opponent=opponent,
        baseline=baseline,
        video=None if video is None else Video(folder, os.fspath(video), is_watched=False),
    )
    shown = {key: details[key] for key in ("mean", "interval", "scores", "lengths")}
    return Evaluation(**shown, details=details)


def diagnose(run: str | os.PathLike[str]) -> Diagnosis:
    """Says why a run isn't learning. It also takes a folder of runs, or another tool's CSV."""
    from briskrl.commands import diagnose as command

    return command.diagnose(Path(run).expanduser())


def report(
    runs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]
) -> Path:
    """Writes one HTML page that shows and compares runs, and returns its path."""
    from briskrl.commands import report as command

    names = [runs] if isinstance(runs, str | os.PathLike) else runs
    command.report([os.fspath(name) for name in names], os.fspath(out))
    return Path(out).expanduser()


def export(
    run: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    checkpoint: str = "best",
    encoder: Callable[..., Any] | None = None,
    goal: Mapping[str, float] | None = None,
    mask: bool = False,
    agent: str | None = None,
    name: str | None = None,
) -> Path:
    """Writes a run's policy as ONNX (.onnx) or as a C header (.h), and returns its path.

    With `mask`, the model takes a mask of legal actions even if training saw none. `agent` says
    whose policy, if the agents have several. `name` replaces `policy` in a header's names. The
    other arguments are as for `evaluate`.
    """
    from briskrl.commands import export as command
    from briskrl.storage.folder import RunFolder

    choices = (checkpoint, encoder, goal or {}, mask, agent, name)
    command.export(RunFolder(run), os.fspath(out), *choices)
    return Path(out).expanduser()


def compiled_env(
    reset: Callable[..., Any],
    step: Callable[..., Any],
    *,
    state: Any,
    observation_space: "gymnasium.Space[Any]",
    action_space: "gymnasium.Space[Any]",
    max_episode_steps: int | None = None,
    info: Sequence[str] = (),
) -> "gymnasium.Env[Any, Any]":
    """Compiles two functions into an environment. `train` steps many copies of it, on all cores.

    Args:
        reset: Takes (state, observation, rng), and writes into the first two.
        step: Takes (state, action, observation, rng), and returns (reward, terminated).
        state: A structured dtype, or an array that each copy starts from.
        observation_space: For a Dict, `observation` has a field for each key.
        action_space: `action` is an integer for a Discrete, and otherwise as an observation is.
        max_episode_steps: The time limit.
        info: Fields of the state to report after each step, as for `cost_limits` and `info_sums`.

    Raises:
        InputError: Numba can't compile one of them. The message has the line and the cause.
    """
    with importing():
        from briskrl.envs.adapters.compiled.environment import CompiledEnv, Definition

    spaces = observation_space, action_space
    return CompiledEnv(Definition(reset, step, state, *spaces, max_episode_steps, info))


def __getattr__(name: str) -> Any:
    if name == "Policy":
        from briskrl.acting.policy import Policy

        return Policy
    raise AttributeError(f"module 'briskrl' has no attribute {name!r}")
