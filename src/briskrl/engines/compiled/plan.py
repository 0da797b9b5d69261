"""Turns a stage into a job for the driver."""

import functools
import itertools
from typing import Any

import numpy as np

from briskrl.core.arrays import Floats, Ints
from briskrl.core.errors import InputError
from briskrl.core.model import Minibatches, Stage, Training, why_no_kernel
from briskrl.core.specs import ENCODER
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.driver import BLOCK, JOB, LEAST_SHARE, Job
from briskrl.engines.compiled.layers import NO_ROWS
from briskrl.engines.compiled.shard import FIXED, UNUSED, Shard
from briskrl.engines.optimizer_state import Trained
from briskrl.engines.stages import INFERENCE_ARGUMENTS
from briskrl.kernels.pointers import Packed, reference_to

_SHARD = reference_to(Shard)
_MOST_SLICES = 8
_MANY_WEIGHTS = 200_000  # enough for threads to share a step, even of one shard's gradient
_FEWEST_ROWS, _HEAVY = 32, 5e6  # in a shard; in weights times rows, for two threads to gain
_NO_SIGNALS = np.empty((0, 0))
_why_no_kernel = functools.cache(why_no_kernel)


def shards_of(rows: int) -> int:
    return -(-rows // BLOCK) if rows >= 2 * LEAST_SHARE * BLOCK else 1


def shards_for(inputs: int, architecture: Architecture, parts: int = 1) -> int:
    """Of a minibatch, whose loss has that many parts for threads to share as well."""
    if architecture.spec.sets:  # an input is many rows, and a pointer's head is the slower
        return min(shards_of(inputs * architecture.passes), _MOST_SLICES)
    is_heavy = inputs >= 2 * _FEWEST_ROWS and inputs * architecture.work >= _HEAVY
    return max(shards_of(inputs), 2 if is_heavy and parts == 1 else 1)


class Plan:
    def __init__(self, stage: Stage, architecture: Architecture) -> None:
        self.stage, self.progress = stage, np.zeros(2)
        self.features: Floats | None = None  # that `job` was made for
        self.cells, self._starts, least, most = _end_to_end(stage.minibatches)
        leading: tuple[Any, ...]  # the types of the kernel's first arguments
        if isinstance(stage, Training):
            objective: Any = stage.objective
            if why := _why_no_kernel(objective.__class__):
                raise InputError(f"{why}. List it in the algorithm's `objectives`.")
            self.trained: Trained = getattr(objective, "trains", ())
            self.of_copy, extra = False, getattr(objective, "extra", None)
            if (by_cell := getattr(objective, "extra_by_cell", None)) is not None:
                extra = by_cell[self.cells]
            self.rows = np.empty((len(stage.minibatches), len(objective.signals) + 1))
            parts, fixed = objective.parts, getattr(objective, "fixed_heads", ())
            call, leading = objective.gradient(self.cells, self._starts), (_SHARD,)
        else:
            self.trained, self.of_copy, extra = (), stage.of_copy, stage.extra
            self.rows, parts, fixed = _NO_SIGNALS, (stage.heads,), ()
            call, leading = stage.then, INFERENCE_ARGUMENTS
        self._arguments, self._extra = Packed(call.arguments), NO_ROWS if extra is None else extra
        self._kernel = self._arguments.taken_by(call.kernel, leading)
        self._head_parts, self._span_parts = _roles(architecture, parts, fixed, self.trained)
        self.has_heads, self.parts = bool(parts[0]), len(parts)
        shards = stage.shards or shards_for(most, architecture, self.parts)
        if architecture.spec.sets:
            shards = max(shards, shards_for(most, architecture))
        self.shards = 1 if architecture.parts[ENCODER] else max(min(shards, least), 1)
        self.shard_rows = -(-most // self.shards)
        is_large = architecture.size >= _MANY_WEIGHTS and isinstance(stage, Training)
        self.slices = _MOST_SLICES if is_large else min(self.shards, _MOST_SLICES)
        self.tasks = self.parts * max(self.shards, self.slices)  # in the largest phase

    def take(self, features: Floats, first_row: int, feature_grads: Floats = NO_ROWS) -> None:
        """Makes the `job`, whose heads take those features. The arguments are as `Job` has them."""
        stage, self.features, self.first_row = self.stage, features, first_row
        moves = stage.target_turns if isinstance(stage, Training) else stage.turns
        job = Job(
            kernel=self._kernel,
            arguments=self._arguments.address,
            cells=self.cells,
            starts=self._starts,
            first_update=stage.turns.start,
            period=stage.turns.step,
            head_parts=self._head_parts,
            parts=self.parts,
            shards=self.shards,
            of_copy=self.of_copy,
            extra=self._extra,
            features=features,
            first_row=first_row,
            feature_grads=feature_grads,
            trains=isinstance(stage, Training),
            span_parts=self._span_parts,
            slices=self.slices,
            progress=self.progress,
            target_rate=float(getattr(stage, "target_rate", 0)),
            first_target_update=moves.start,
            target_period=moves.step,
            rows=self.rows,
        )
        self.job = Packed(job, JOB)


def _end_to_end(minibatches: Minibatches) -> tuple[Ints, Ints, int, int]:
    """All their cells, where each starts, and the sizes of the smallest and the largest."""
    if isinstance(minibatches, np.ndarray):
        count, size = minibatches.shape
        return minibatches.ravel(), np.arange(0, count * size + 1, size), size, size
    sizes = [len(each.cells) for each in minibatches]
    cells = np.concatenate([each.cells for each in minibatches] or [np.zeros(0, np.int64)])
    starts = np.array([0, *itertools.accumulate(sizes)])
    return cells, starts, min(sizes, default=0), max(sizes, default=0)


@functools.lru_cache(maxsize=256)
def _roles(
    architecture: Architecture,
    parts: tuple[tuple[str, ...], ...],
    fixed: tuple[str, ...],
    trained: Trained,
) -> tuple[Ints, Ints]:
    """A job's `head_parts` and `span_parts`. The first part steps the weights that are in none."""
    part_of = {head: part for part, heads in enumerate(parts) for head in heads}
    heads = [FIXED if head in fixed else part_of.get(head, UNUSED) for head in architecture.heads]
    spans = {"free weights": slice(0, architecture.spec.free_weights), **architecture.spans}
    stepped = {name for name in trained or spans if spans[name].start < spans[name].stop}
    return np.array(heads), np.array([part_of.get(s, 0) if s in stepped else UNUSED for s in spans])
