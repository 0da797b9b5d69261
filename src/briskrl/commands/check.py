"""`briskrl check`."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from briskrl.core.secrets import scrubbed
from briskrl.envs.checks.inspection import inspect
from briskrl.envs.probe import EnvProbe
from briskrl.run.display import pairs
from briskrl.run.plan.env_kinds import task_for, width_of
from briskrl.settings.resolve import Request
from briskrl.settings.schema import STEP_TIMEOUT
from briskrl.system.watchdog import watchdog


def check(name: str, arguments: dict[str, Any], wrappers: Sequence[str] = ()) -> bool:
    """Prints the findings. Returns whether the environment keeps its contract."""
    with watchdog(STEP_TIMEOUT), closing(EnvProbe(name, arguments, wrappers=wrappers)) as probe:
        task = task_for(probe, Request([]).resolve(probe.name, probe.traits, width_of(probe)))
        print(f"Environment: {name}")
        if protocol := task.protocol():
            print(f"Atari protocol: {pairs(protocol)}")
        breaches = inspect(probe, task)
    for breach in breaches:
        print(f"Problem: {scrubbed(breach)}")
    print(f"{len(breaches)} problem(s) found." if breaches else "No problems found.")
    return not breaches
