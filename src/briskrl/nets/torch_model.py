"""A PyTorch network under training: any network, on the CPU or on CUDA, with its optimiser."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Array, Floats, State
from briskrl.core.learning import Minibatch
from briskrl.core.rollout import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import OptimizerSpec
from briskrl.nets.inputs import Inputs
from briskrl.nets.torch_network import ActorCritic
from briskrl.nets.torch_optimizer import FlatOptimizer


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class TorchModel:
    def __init__(
        self,
        module: ActorCritic,
        scaling: Scaling,
        optimizer: OptimizerSpec,
        device: str,
        threads: int,
    ) -> None:
        self.module = module.train()
        self.device = device
        self.threads = threads
        self.vector = module.flatten(device)
        self._inputs = Inputs(module.spec, scaling)
        parameters: list[Tensor] = list(module.parameters())
        size = sum(parameter.numel() for parameter in parameters)
        value_start = size - sum(parameter.numel() for parameter in module.value.parameters())
        self._optimizer = FlatOptimizer(optimizer, self.vector[:size], value_start)
        self.gradient = self._optimizer.gradient
        gradients = module.views(self.gradient, parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient

    def weights(self) -> Floats:
        return self.vector.cpu().numpy()

    def take(self, array: Array, cells: Array) -> Tensor:
        by_cell = array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
        return torch.from_numpy(by_cell[cells]).to(self.device)

    def forward(
        self, module: ActorCritic, steps: Steps, minibatch: Minibatch, needs_memory: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the head, the value, and with `needs_memory` the memory after each run."""
        cells, lengths, given = minibatch
        starts = cells if lengths is None else cells[np.cumsum(lengths) - lengths]
        memory = self.take(steps.memory, starts) if given is None else torch.from_numpy(given)
        inputs = torch.from_numpy(self._inputs(steps, cells)).to(self.device)
        head, value, memory = module(inputs, memory.to(self.device), lengths, needs_memory)
        return head, value, memory

    def step(self, rate: float) -> Tensor:
        """Uses up the gradient. Returns its norm before clipping."""
        with torch.no_grad():
            return self._optimizer.step(rate)

    def state(self) -> State:
        moments = self._optimizer.moments.cpu().numpy()
        return {"weights": self.weights(), "moments": moments, "updates": self._optimizer.updates}

    def restore(self, state: State) -> None:
        self.vector.copy_(torch.tensor(state["weights"]))
        self._optimizer.moments.copy_(torch.tensor(state["moments"]))
        self._optimizer.updates = int(state["updates"])
