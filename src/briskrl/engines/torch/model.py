"""A network under training on PyTorch: any network and any loss, on the CPU or on a GPU."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Self

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Array, Doubles, Floats, State
from briskrl.core.errors import RunError
from briskrl.core.model import Inference, Minibatch, Objective, Stage, Steps, Training, Updates
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ENCODER, OptimizerSpec
from briskrl.engines.stages import infer, turns_in_order
from briskrl.engines.torch.feed import Feed
from briskrl.engines.torch.network import Module
from briskrl.engines.torch.optimizer import FlatOptimizer, stretches


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _exact(device: str) -> AbstractContextManager[None]:
    """By default cuDNN rounds to TF32 and sums in any order, so a seed would not repeat."""
    if not device.startswith("cuda"):
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


class TorchBatch:
    """Runs the encoder at once, and each head when it is asked for."""

    def __init__(
        self,
        module: Module,
        feed: Feed,
        steps: Steps,
        minibatch: Minibatch,
        rows: slice = slice(None),
        needs_memory: bool = False,
    ) -> None:
        cells, lengths, given = minibatch
        self.rows = rows
        self.free_weights: Tensor = module.free_weights
        self.kept: list[tuple[Tensor, Array]] = []
        self._module, self._feed, self._cells = module, feed, cells
        starts = cells if lengths is None else cells[np.cumsum(lengths) - lengths]
        memory = feed.take(steps.memory, starts) if given is None else feed.send(given)
        inputs = feed.inputs(steps, cells)
        self._features, self.final_memory = module(inputs, memory, lengths, needs_memory)

    def output(self, head: str, extra: Tensor | None = None) -> Tensor:
        inputs = self._features if extra is None else torch.cat([self._features, extra], 1)
        outputs: Tensor = self._module.heads[head](inputs)
        return outputs

    def take(self, array: Array) -> Tensor:
        return self._feed.take(array, self._cells)

    def send(self, array: Array) -> Tensor:
        return self._feed.send(array)

    def keep(self, tensor: Tensor, out: Array) -> None:
        self.kept.append((tensor.detach(), out))


class TorchModel:
    def __init__(
        self, module: Module, scaling: Scaling, optimizer: OptimizerSpec, device: str, threads: int
    ) -> None:
        self._module = module.train()
        self._device = device
        self._threads = threads
        self._vector = module.flatten(device)  # the parameters, and then any buffers
        self._feed = Feed(module.spec, scaling, device)
        self._copy: Self | None = None
        architecture = module.architecture
        self._optimizer = FlatOptimizer(optimizer, architecture, self._vector[: architecture.size])
        parameters: list[Tensor] = list(module.parameters())
        gradients = module.views(self._optimizer.gradient, parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        self._parameters = {name: [*head.parameters()] for name, head in module.heads.items()}
        shared = (module.encoder, *([module.lstm] if module.lstm else []))
        self._parameters[ENCODER] = [p for m in shared for p in m.parameters() if p.requires_grad]

    def weights(self) -> Floats:
        return self._vector.cpu().numpy()

    def forward(
        self,
        heads: tuple[str, ...],
        steps: Steps,
        minibatch: Minibatch,
        extra: Floats | None = None,
    ) -> Floats:
        if not heads:
            return np.empty((0, 0), np.float32)
        with self._working_on(steps, len(minibatch.cells)), torch.no_grad():
            batch = TorchBatch(self._module, self._feed, steps, minibatch)
            sent = None if extra is None else batch.send(extra)
            return torch.cat([batch.output(head, sent) for head in heads], 1).cpu().numpy()

    def final_memory(self, steps: Steps, runs: Minibatch) -> Floats:
        with self._working_on(steps, len(runs.cells)), torch.no_grad():
            batch = TorchBatch(self._module, self._feed, steps, runs, needs_memory=True)
            memory: Floats = batch.final_memory.cpu().numpy()
        return memory

    def backward(
        self, objective: Objective, steps: Steps, minibatch: Minibatch, gradient: Floats
    ) -> Doubles:
        with self._working_on(steps, len(minibatch.cells)):
            batch = TorchBatch(self._module, self._feed, steps, minibatch)
            signals = self._backward(objective, batch)
        mine = self._optimizer.gradient
        gradient[: len(mine)] = mine.cpu().numpy()
        mine.zero_()
        _fetch(batch.kept)
        return _doubles(signals)

    def step(self, gradient: Floats, rate: float) -> float:
        mine = self._optimizer.gradient
        with torch_threads(self._threads):
            mine.copy_(torch.from_numpy(gradient[: len(mine)]))
            return self._optimizer.step(rate).item()

    def fit(
        self, objective: Objective, steps: Steps, minibatches: Sequence[Minibatch], rate: float
    ) -> Doubles:
        with self._working_on(steps, sum(len(each.cells) for each in minibatches)):
            return self._run([Training(objective, minibatches)], steps, [rate])[0]

    def bind(self, stages: Sequence[Stage]) -> Updates:
        return lambda steps, rates, in_background=False: lambda: self._run(stages, steps, rates)

    def _run(self, stages: Sequence[Stage], steps: Steps, rates: Sequence[float]) -> list[Doubles]:
        trainings = {k: stage for k, stage in enumerate(stages) if isinstance(stage, Training)}
        rate_of = dict(zip(trainings, rates, strict=True))
        tables: dict[int, list[Tensor]] = {k: [] for k in trainings}
        kept: list[tuple[Tensor, Array]] = []
        for update, k, minibatch, rows in turns_in_order(stages):
            if isinstance(stage := stages[k], Inference):
                _fetch(kept)
                model = self._copy if stage.of_copy else self
                assert model
                extra = None if stage.extra is None else stage.extra[rows]
                outputs = model.forward(stage.heads, steps, minibatch, extra)
                infer(stage.then, outputs, rows.start, stage.turns.index(update))
                continue
            trained = getattr(stage.objective, "trains", ())
            with torch_threads(self._threads), _exact(self._device):
                batch = TorchBatch(self._module, self._feed, steps, minibatch, rows)
                signals = self._backward(stage.objective, batch)
                tables[k].append(torch.stack([*signals, self._optimizer.step(rate_of[k], trained)]))
                if stage.target_rate and update in stage.target_turns:
                    self._update_copy_of(trained, stage.target_rate)
            kept += batch.kept
        _fetch(kept)
        return [
            _doubles(tables[k]) if tables[k] else np.empty((0, len(stage.objective.signals) + 1))
            for k, stage in trainings.items()
        ]

    def _update_copy_of(self, trained: tuple[str, ...], share: float) -> None:
        assert self._copy is not None
        architecture = self._module.architecture
        spans = [span for span, _ in stretches(architecture, trained, {})]
        if not trained or ENCODER in trained:
            spans.append(slice(architecture.size, None))  # a custom encoder's buffers
        for span in spans:
            self._copy._vector[span].lerp_(self._vector[span], share)

    def set_rate_multiple(self, head: str, multiple: float) -> None:
        self._optimizer.spec = self._optimizer.spec.with_multiple(head, multiple)

    def rescale_outputs(self, head: str, scale: Doubles | float, shift: Doubles | float) -> None:
        matrix, biases = (self._vector[span] for span in self._module.architecture.last_layer(head))
        matrix.view(len(biases), -1).T.mul_(biases.new_tensor(scale))
        biases.mul_(biases.new_tensor(scale)).add_(biases.new_tensor(shift))

    def copy(self) -> Self:
        target = self._copy = copy.copy(self)
        target._module = copy.deepcopy(self._module).requires_grad_(False).eval()
        target._vector = target._module.flatten(self._device)
        return target

    def update_copy(self, share: float) -> None:
        assert self._copy is not None
        self._copy._vector.lerp_(self._vector, share)

    def state(self) -> State:
        state = {"weights": self.weights(), "moments": self._optimizer.moments.cpu().numpy()}
        target = {"target": self._copy.weights()} if self._copy else {}
        return state | self._optimizer.updates.state() | target

    def restore(self, state: State) -> None:
        self._vector.copy_(torch.tensor(state["weights"]))
        self._optimizer.moments.copy_(torch.tensor(state["moments"]))
        self._optimizer.updates.restore(state)
        if self._copy:
            self._copy._vector.copy_(torch.tensor(state["target"]))

    @contextmanager
    def _working_on(self, steps: Steps, cells: int) -> Iterator[None]:
        with torch_threads(self._threads), _exact(self._device), self._feed.reading(steps, cells):
            yield

    def _backward(self, objective: Objective, batch: TorchBatch) -> list[Tensor]:
        signals = objective.loss(batch)
        if isinstance(signals, Tensor) or len(signals) != len(objective.signals):
            raise RunError(
                f"{type(objective).__name__}.loss must return a tuple, with a number for each of "
                f"its signals: {', '.join(objective.signals)}."
            )
        moved = [p for name in getattr(objective, "trains", ()) for p in self._parameters[name]]
        torch.autograd.backward(signals[0], inputs=moved or None)
        return [signal.detach() for signal in signals]


def _doubles(rows: list[Tensor]) -> Doubles:
    return torch.stack(rows).cpu().double().numpy()


def _fetch(kept: list[tuple[Tensor, Array]]) -> None:
    """This waits for a GPU, so it is put off until a kernel or the caller needs the numbers."""
    for tensor, out in kept:
        out[:] = tensor.cpu().numpy()
    kept.clear()
