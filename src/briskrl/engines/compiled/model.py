"""A network under training on the compiled engine. An objective's kernel stands in for autograd."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from briskrl.core.arrays import Doubles, Floats, State, aligned
from briskrl.core.model import (
    Call,
    Inference,
    Minibatch,
    Objective,
    Stage,
    Steps,
    Training,
    Updates,
)
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER, OptimizerSpec
from briskrl.engines.architecture import Architecture
from briskrl.engines.compiled.acting import Stored
from briskrl.engines.compiled.driver import GRADIENT, STEP, SUM
from briskrl.engines.compiled.encoder import Encoder
from briskrl.engines.compiled.layers import NO_ROWS
from briskrl.engines.compiled.plan import Plan
from briskrl.engines.compiled.singly import SingleUpdates, follow
from briskrl.engines.compiled.workspace import Workspace
from briskrl.engines.inputs import Inputs
from briskrl.engines.optimizer_state import UpdateCounts
from briskrl.engines.stages import count_updates, turns_in_order
from briskrl.kernels.jit import kernel
from briskrl.kernels.thread_pool import ThreadPool

_MOST_NUMBERS = 2**22  # in a stage's inputs, if they are all built at once
# In weights times cells:
LEAST_SHARED = 5e6  # below which waking a thread costs more than it saves
_MOST_WORK = 1e10  # above which Ctrl-C would wait for one call of the driver for over a second


class _Outputs(NamedTuple):
    rows: Floats


@kernel
def _keep(outputs: Floats, start: int, turn: int, kept: _Outputs) -> None:
    rows = kept.rows[start:]
    for n in range(len(outputs)):
        for j in range(outputs.shape[1]):
            rows[n, j] = outputs[n, j]


class CompiledModel:
    def __init__(
        self,
        architecture: Architecture,
        scaling: Scaling,
        optimizer: OptimizerSpec,
        threads: int,
        rng: np.random.Generator,
    ) -> None:
        self._weights: Floats = aligned(architecture.size, "float32")
        architecture.initialize(self._weights, rng)
        self._architecture, self._scaling = architecture, scaling
        self._has_encoder = bool(architecture.parts[ENCODER])
        self._pool = ThreadPool(threads)
        self._workspace = Workspace(architecture, optimizer, self._weights, self._pool)
        self._updates = UpdateCounts()
        self._inputs: list[Inputs] = []  # for each stage
        self._encoder: Encoder | None = None
        self._copy: Self | None = None
        self._original: Self | None = None  # of a copy, which works in that one's buffers

    def weights(self) -> Floats:
        return self._weights

    def forward(
        self,
        heads: tuple[str, ...],
        steps: Steps,
        minibatch: Minibatch,
        extra: Floats | None = None,
    ) -> Floats:
        width = sum(self._architecture.outputs[head] for head in heads)
        outputs = np.empty((len(minibatch.cells), width), np.float32)
        keep = Call(_keep, _Outputs(outputs))
        stage = Inference(heads, [minibatch], keep, of_copy=bool(self._original), extra=extra)
        (self._original or self).bind([stage])(steps, ())()
        return outputs

    def final_memory(self, steps: Steps, runs: Minibatch) -> Floats:
        encoder = (self._original or self)._encoder_for(len(runs.cells))
        encoder.forward(self._weights, steps, runs)
        assert encoder.recurrence
        return encoder.recurrence.final_memory()

    def backward(
        self, objective: Objective, steps: Steps, minibatch: Minibatch, gradient: Floats
    ) -> Doubles:
        plan = self._plan(Training(objective, [minibatch]))
        self._take_turn(plan, steps, minibatch, update=0, first_row=0, last_phase=SUM)
        gradient[:] = self._workspace.gradient
        signals: Doubles = self._workspace.sums[: plan.parts * plan.shards].sum(0)
        return signals[: len(objective.signals)]

    def step(self, gradient: Floats, rate: float) -> float:
        self._updates[()] += 1
        return self._workspace.step(gradient, rate, self._updates[()])

    def fit(
        self, objective: Objective, steps: Steps, minibatches: Sequence[Minibatch], rate: float
    ) -> Doubles:
        return self.bind([Training(objective, minibatches)])(steps, (rate,))()[0]

    def bind(self, stages: Sequence[Stage]) -> Updates:
        plans, updates = [self._plan(stage) for stage in stages], (0, count_updates(stages))
        trainings = [plan for plan in plans if isinstance(plan.stage, Training)]
        most = max([len(plan.cells) for plan in plans])
        work, room = most * self._architecture.work, _MOST_NUMBERS // self._architecture.features

        def start(
            steps: Steps, rates: Sequence[float], in_background: bool = False
        ) -> Callable[[], list[Doubles]]:
            for plan, rate in zip(trainings, rates, strict=True):
                plan.progress[0], plan.progress[1] = rate, self._updates[plan.trained]
                self._updates[plan.trained] += len(plan.rows)
            is_long = work > _MOST_WORK and not in_background
            if self._has_encoder or is_long or min(most, steps.episode_step.size) > room:
                join: Callable[[], None] = functools.partial(self._take_turns, plans, steps)
            else:
                self._build_inputs(plans, steps)
                join = self._workspace.start(plans, updates, work > LEAST_SHARED, in_background)

            def finish() -> list[Doubles]:
                join()
                return [plan.rows.copy() for plan in trainings]

            return finish

        return start

    def bind_singly(self, stages: Sequence[Stage], steps: Steps) -> SingleUpdates:
        """For observations of one part, and no encoder."""
        stored = Stored.of(steps, self._architecture.spec, self._scaling)
        plans = [self._plan(stage) for stage in stages]
        return SingleUpdates(plans, self._workspace, self._updates, stored)

    def _plan(self, stage: Stage) -> Plan:
        plan = Plan(stage, self._architecture)
        self._workspace.reserve(plan.shard_rows, plan.shards, plan.tasks)
        return plan

    def _build_inputs(self, plans: list[Plan], steps: Steps) -> None:
        """Stages with the same minibatches share them, as do the epochs that read a cell."""
        while len(self._inputs) < len(plans):
            self._inputs.append(Inputs(self._architecture.spec, self._scaling))
        minibatches, size = None, steps.episode_step.size
        for plan, inputs in zip(plans, self._inputs, strict=False):
            if plan.stage.minibatches is not minibatches:
                minibatches, by_cell = plan.stage.minibatches, len(plan.cells) > size
                inputs(steps, np.arange(size) if by_cell else plan.cells)
                features, first_row = inputs.room, -1 if by_cell else 0
            if plan.features is not features or plan.first_row != first_row:
                plan.take(features, first_row)

    def _take_turns(self, plans: list[Plan], steps: Steps) -> None:
        for update, k, minibatch, rows in turns_in_order([plan.stage for plan in plans]):
            self._take_turn(plans[k], steps, minibatch, update, rows.start)

    def _take_turn(
        self,
        plan: Plan,
        steps: Steps,
        minibatch: Minibatch,
        update: int,
        first_row: int,
        last_phase: int = STEP,
    ) -> None:
        """Runs the encoder around the driver, which then sees only the heads."""
        workspace, encoder = self._workspace, self._encoder_for(len(minibatch.cells))
        weights = workspace.target if plan.of_copy else self._weights
        features = encoder.forward(weights, steps, minibatch) if plan.has_heads else NO_ROWS
        goes_on = self._has_encoder and len(plan.rows) and ENCODER in (plan.trained or (ENCODER,))
        grads = np.zeros_like(features) if goes_on else NO_ROWS
        plan.take(features, first_row, grads)
        updates, phases = (update, update + 1), (SUM if goes_on else GRADIENT, last_phase + 1)
        if goes_on:
            workspace.start([plan], updates, is_shared=False, phases=(GRADIENT, SUM))()
            encoder.backward(weights, grads, workspace.gradient)
        # Of an encoder's turn, only the step is left to share, and only if it is cut into slices.
        is_heavy = len(minibatch.cells) * self._architecture.work > LEAST_SHARED
        is_shared = plan.slices > 1 if self._has_encoder else is_heavy
        workspace.start([plan], updates, is_shared, phases=phases)()

    def _encoder_for(self, cells: int) -> Encoder:
        if not self._encoder or self._encoder.capacity < cells:
            self._encoder = Encoder(self._architecture, self._scaling, cells, self._pool)
        return self._encoder

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        self._workspace.set_rate_multiple(head, multiple)

    def rescale_outputs(self, head: str, scale: Doubles | float, shift: Doubles | float) -> None:
        matrix, biases = (self._weights[span] for span in self._architecture.last_layer(head))
        matrix.reshape(len(biases), -1).T[:] *= scale
        biases[:] = biases * scale + shift

    def copy(self) -> Self:
        self._copy = copy.copy(self)
        self._copy._weights, self._copy._original = self._workspace.new_target(), self
        return self._copy

    def update_copy(self, share: float) -> None:
        assert self._copy is not None
        follow(self._copy._weights, self._weights, float(share))

    def state(self) -> State:
        state = {"weights": self._weights, "moments": self._workspace.moments}
        target = {"target": self._copy._weights} if self._copy else {}
        return state | self._updates.state() | target

    def restore(self, state: State) -> None:
        self._weights[:] = state["weights"]
        self._workspace.moments[:] = state["moments"]
        self._updates.restore(state)
        if self._copy:
            self._copy._weights[:] = state["target"]
