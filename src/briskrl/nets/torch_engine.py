"""The PyTorch engine: any network, on the CPU or on CUDA."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Array, Doubles, Floats, State
from briskrl.core.learning import Batch, Loss, Minibatch, Targets, Terms
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import OptimizerSpec
from briskrl.nets.inputs import Inputs
from briskrl.nets.torch_distributions import categorical, gaussian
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


class TorchEngine:
    def __init__(
        self,
        module: ActorCritic,
        scaling: Scaling,
        optimizer: OptimizerSpec,
        device: str = "cpu",
        threads: int = 1,
    ) -> None:
        self._module = module.train()
        self._device = device
        self._threads = threads
        self._inputs = Inputs(module.spec, scaling)
        self._vector = module.flatten(device)
        parameters: list[Tensor] = list(module.parameters())
        size = sum(parameter.numel() for parameter in parameters)
        value_start = size - sum(parameter.numel() for parameter in module.value.parameters())
        self._optimizer = FlatOptimizer(optimizer, self._vector[:size], value_start)
        gradients = module.views(self._optimizer.gradient, parameters)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient

    def weights(self) -> Floats:
        return self._vector.cpu().numpy()

    def fit(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatches: Sequence[Minibatch],
        loss: Loss,
        terms: Terms,
        rate: float,
    ) -> Doubles:
        rows = []
        with torch_threads(self._threads):
            for minibatch in minibatches:
                given = (self._take(a, minibatch.cells) for a in (rollout.log_prob, *targets))
                batch = Batch(*self._measure(rollout, minibatch), *given)
                losses = loss(batch, terms)
                torch.autograd.backward(losses.total)
                with torch.no_grad():
                    norm = self._optimizer.step(rate)
                    rows.append(torch.stack([*losses, batch.entropy.mean(), batch.kl.mean(), norm]))
        return torch.stack(rows).cpu().double().numpy()

    def divergence(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> float:
        with torch_threads(self._threads), torch.no_grad():
            return torch.cat([self._measure(rollout, m)[2] for m in minibatches]).mean().item()

    def state(self) -> State:
        moments = self._optimizer.moments.cpu().numpy()
        return {"weights": self.weights(), "moments": moments, "updates": self._optimizer.updates}

    def restore(self, state: State) -> None:
        self._vector.copy_(torch.tensor(state["weights"]))
        self._optimizer.moments.copy_(torch.tensor(state["moments"]))
        self._optimizer.updates = state["updates"]

    def _take(self, array: Array, cells: Array) -> Tensor:
        by_cell = array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
        return torch.from_numpy(by_cell[cells]).to(self._device)

    def _measure(
        self, rollout: Rollout, minibatch: Minibatch
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        cells, lengths = minibatch
        starts = cells if lengths is None else cells[np.cumsum(lengths) - lengths]
        inputs = torch.from_numpy(self._inputs(rollout, cells)).to(self._device)
        head, value, _ = self._module(inputs, self._take(rollout.memory, starts), lengths)
        old, action = self._take(rollout.head, cells), self._take(rollout.action, cells)
        if choices := self._module.spec.actions.choices:
            return *categorical(head, old, action, self._take(rollout.mask, cells), choices), value
        return *gaussian(head, old, action), value
