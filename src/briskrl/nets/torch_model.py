"""A PyTorch network under training: any network, on the CPU or on CUDA, with its optimiser."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Floats, State
from briskrl.core.learning import Minibatch
from briskrl.core.rollout import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import OptimizerSpec
from briskrl.nets.torch_feed import Feed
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
        self.feed = Feed(module.spec, scaling, device)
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

    def forward(
        self, module: ActorCritic, steps: Steps, minibatch: Minibatch, needs_memory: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the head, the value, and with `needs_memory` the memory after each run."""
        cells, lengths, given = minibatch
        starts = cells if lengths is None else cells[np.cumsum(lengths) - lengths]
        feed = self.feed
        memory = feed.take(steps.memory, starts) if given is None else feed.send(given)
        head, value, memory = module(feed.inputs(steps, cells), memory, lengths, needs_memory)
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
