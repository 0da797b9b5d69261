"""briskrl: deep reinforcement learning in the least wall-clock time.

The names here and in `briskrl.extend` are the whole public interface. Heavy libraries load when a
function is called.
"""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from briskrl.core.errors import InputError, RunError
from briskrl.core.results import Progress, Run

if TYPE_CHECKING:
    from briskrl.acting.policy import Policy
    from briskrl.algorithms.definition import Algorithm

__all__ = ["InputError", "Policy", "Progress", "Run", "RunError", "load", "train"]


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
) -> Run:
    """Trains a policy, and writes a run folder. If the folder holds this run already, it goes on.

    Args:
        env: A Gymnasium id, "file.py:Name", "module:name", a Doom scenario or its .cfg, or a
            class or function that makes an environment.
        algo: A built-in algorithm's name ("ppo" by default), "file.py:Name", or a
            `briskrl.extend.Algorithm`.
        preset: "fast" (the default), "paper" or "sb3".
        config: A TOML, YAML or JSON file. It overrides the preset, and arguments override it.
        settings: Any other settings by name, as `--set` takes them.
        steps: Stop after this many steps. It is also the horizon of the schedules.
        seconds: Stop after this long. Without `steps`, the schedules end then too.
        target: Stop when fresh greedy episodes confirm this raw score.
        seed: 0 by default.
        out: The run folder; runs/<env>-<algo>-<seed> by default.
        env_args: Arguments for the environment's constructor.
        device: "auto" (the default), "cpu" or "cuda".
        encoder: A torch module from inputs to features, or a function from their shapes to one.
        callback: Called after each rollout. Returning False stops the run.
        quiet: Print nothing.
        section: The part of a JSON config file to run.
        cluster: HOST:PORT of a running Ray cluster, to put the actors on.
        overwrite: Start afresh, even if `out` holds a run. That is kept until this one has started.

    Raises:
        InputError: The request can't work. Nothing has been written.
        RunError: The environment broke, training diverged, or the disk is full.
    """
    started = time.perf_counter()
    from briskrl.commands.train import train as run
    from briskrl.settings.layers import Layer

    named: dict[str, Any] = {
        "env": env,
        "algo": algo,
        "preset": preset,
        "seed": seed,
        "device": device,
    }
    named |= {"steps": steps, "seconds": seconds, "target": target}
    values = dict(settings or {}) | {
        key: value for key, value in named.items() if value is not None
    }
    flags = Layer(values, env_args=dict(env_args or {}))
    return run(
        flags,
        config_path=config,
        section=section,
        out=out,
        encoder=encoder,
        callback=callback,
        quiet=quiet,
        started=started,
        cluster=cluster,
        overwrite=overwrite,
    )


def load(
    run: str | os.PathLike[str],
    *,
    checkpoint: str = "best",
    encoder: Callable[..., Any] | None = None,
) -> "Policy":
    """Loads a run's policy, with its preprocessing and normalisers.

    Args:
        run: The run folder.
        checkpoint: "best" or "latest".
        encoder: The custom encoder that the run was trained with, if it had one.
    """
    from briskrl.acting.policy import Policy
    from briskrl.envs.spaces.codecs import Codec
    from briskrl.run.saved import read_player
    from briskrl.storage.folder import RunFolder

    folder, vitals = RunFolder(run), None
    player, interface = read_player(*folder.policy(checkpoint), encoder)
    with suppress(InputError):  # the policy is whole without it
        vitals = folder.read_vitals()
    return Policy(player, Codec(interface), trained_with_masks=bool(vitals and vitals.has_masks))


def __getattr__(name: str) -> Any:
    if name == "Policy":
        from briskrl.acting.policy import Policy

        return Policy
    raise AttributeError(f"module 'briskrl' has no attribute {name!r}")
