"""Refuses a run that can't fit, with what it needs and the limit."""

from briskrl.core.errors import InputError
from briskrl.pools.machine import address_space
from briskrl.replay.buffer import bytes_per_step
from briskrl.run.layout import Layout
from briskrl.run.memory_estimate import Estimate, estimate, replay_bytes_per_step
from briskrl.run.recipe import Recipe
from briskrl.storage.checkpoints import MOST_BYTES

_USABLE_SHARE = 0.9  # a replay fills slowly, so one that only just fits is killed hours in
_MAPPED = {"compiled": 250e6, "torch": 1000e6}  # address space, for libraries still to be loaded


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB"


def require_memory(recipe: Recipe, layout: Layout, instance_bytes: int, have: int) -> str:
    """Says what the run needs, of the bytes that it may `have`. It may start fewer workers."""
    need, replay = estimate(recipe, layout, instance_bytes), recipe.settings.needs.replay
    memory_budget = have * _USABLE_SHARE if replay else have
    if recipe.settings.layout.workers == "auto" and need.total(
        layout.workers
    ) > memory_budget >= need.total(0):
        fitting = int((memory_budget - need.total(0)) // need.worker)
        layout.choose("workers", fitting, "as many as fit in memory")
    total = need.total(layout.workers)
    if total > memory_budget:
        spare = ", less a tenth to spare" if replay else ""
        raise _refusal(
            recipe,
            need,
            layout.workers,
            total,
            memory_budget,
            f"{size(have)} is usable here{spare}",
        )
    if limits := address_space():
        mapped = limits[0] + _MAPPED[layout.engine] + need.arrays
        if mapped > limits[1]:
            limit = f"the limit on address space (ulimit -v) is {size(limits[1])}"
            raise _refusal(recipe, need, 0, mapped, limits[1], limit)
    if need.checkpoint > MOST_BYTES:
        raise InputError(
            f"this network's checkpoint needs {size(need.checkpoint)}, and the limit is "
            f"{size(MOST_BYTES)}. Lower hidden or memory_size."
        )
    said = f"Memory: about {size(total)}, of {size(have)} usable"
    if not replay:
        return said
    each = bytes_per_step(recipe.spec)
    full = size(replay.capacity * each)
    return f"{said}. The full replay takes {full} of it ({each:,} bytes a step)."


def _refusal(
    recipe: Recipe, need: Estimate, workers: int, total: float, memory_budget: float, limit: str
) -> InputError:
    parts = {
        "hidden or memory_size": need.weights,
        "minibatch_size or hidden": need.activations,
        "num_envs or rollout_length": need.rollouts + need.environments,
        "epochs, or the updates for each step": need.updates,
        "workers": workers * need.worker,
    }
    replay, largest = recipe.settings.needs.replay, max(parts, key=parts.__getitem__)
    fitting = int(memory_budget - total + need.replay) // replay_bytes_per_step(recipe)
    if replay and fitting >= replay.least_capacity:
        return InputError(
            f"a replay of {replay.capacity:,} steps needs {size(need.replay)} of memory, and the "
            f"whole run {size(total)}, but {limit}. "
            f"The largest that fits: --set replay_steps={fitting}"
        )
    return InputError(f"these settings need {size(total)} of memory, but {limit}. Lower {largest}.")
