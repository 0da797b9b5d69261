"""The PyTorch engine for each kind of loss."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from briskrl.core.arrays import Array, Doubles, Floats, Ints, State
from briskrl.core.learning import (
    Batch,
    FutureLoss,
    FutureTargets,
    Loss,
    Minibatch,
    QLoss,
    QTargets,
    Targets,
    Terms,
)
from briskrl.core.rollout import Rollout, Steps
from briskrl.nets.torch_distributions import categorical, gaussian
from briskrl.nets.torch_model import TorchModel, torch_threads
from briskrl.nets.torch_network import ActorCritic


class TorchEngine:
    def __init__(self, model: TorchModel) -> None:
        self._model = model

    def weights(self) -> Floats:
        return self._model.weights()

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
        with self._working_on(rollout, minibatches, *targets):
            for minibatch in minibatches:
                signals = self._backward(rollout, targets, minibatch, loss, terms)
                rows.append(torch.stack([*signals, self._model.step(rate)]))
        # Only now is a GPU waited for.
        return torch.stack(rows).cpu().double().numpy()

    def gradient(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatch: Minibatch,
        loss: Loss,
        terms: Terms,
        result: Floats,
    ) -> Doubles:
        signals = self._backward(rollout, targets, minibatch, loss, terms)
        gradient = self._model.gradient
        result[: len(gradient)] = gradient.cpu().numpy()
        gradient.zero_()
        return np.append(torch.stack(signals).cpu().double().numpy(), 0.0)

    def apply(self, gradient: Floats, rate: float) -> float:
        mine = self._model.gradient
        with torch_threads(self._model.threads):
            mine.copy_(torch.from_numpy(gradient[: len(mine)]))
            return self._model.step(rate).item()

    def assess(self, rollout: Rollout, minibatch: Minibatch) -> tuple[Array, Array]:
        with self._working_on(rollout, [minibatch]), torch.no_grad():
            log_prob, _, _, value = self._measure(rollout, minibatch)
        return log_prob.cpu().numpy(), value.cpu().numpy()

    def divergence(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> float:
        with self._working_on(rollout, minibatches), torch.no_grad():
            return torch.cat([self._measure(rollout, m)[2] for m in minibatches]).mean().item()

    def state(self) -> State:
        return self._model.state()

    def restore(self, state: State) -> None:
        self._model.restore(state)

    @contextmanager
    def _working_on(
        self, rollout: Rollout, minibatches: Sequence[Minibatch], *others: Array
    ) -> Iterator[None]:
        arrays = (*rollout.arrays.values(), *(each.cells for each in minibatches), *others)
        with torch_threads(self._model.threads), self._model.feed.holding(arrays):
            yield

    def _backward(
        self, rollout: Rollout, targets: Targets, minibatch: Minibatch, loss: Loss, terms: Terms
    ) -> list[Tensor]:
        """Leaves the gradient in the model, and returns all the signals but its norm."""
        given = (self._model.feed.take(a, minibatch.cells) for a in (rollout.log_prob, *targets))
        batch = Batch(*self._measure(rollout, minibatch), *given)
        losses = loss(batch, terms)
        torch.autograd.backward(losses.total)
        return [signal.detach() for signal in (*losses, batch.entropy.mean(), batch.kl.mean())]

    def _measure(
        self, rollout: Rollout, minibatch: Minibatch
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        model, cells = self._model, minibatch.cells
        head, value, _ = model.forward(model.module, rollout, minibatch)
        old, action = model.feed.take(rollout.head, cells), model.feed.take(rollout.action, cells)
        if choices := model.module.spec.actions.choices:
            return *categorical(
                head, old, action, model.feed.take(rollout.mask, cells), choices
            ), value
        return *gaussian(head, old, action), value


class TorchQEngine:
    def __init__(self, model: TorchModel) -> None:
        self._model = model
        self._target = copy.deepcopy(model.module).requires_grad_(False).eval()
        self._target_vector = self._target.flatten(model.device)

    def weights(self) -> Floats:
        return self._model.weights()

    def recall(self, steps: Steps, runs: Minibatch, target: bool) -> Floats:
        module = self._target if target else self._model.module
        with torch_threads(self._model.threads), torch.no_grad():
            return self._model.forward(module, steps, runs, needs_memory=True)[2].cpu().numpy()

    def values(self, steps: Steps, minibatch: Minibatch, target: bool) -> Floats:
        module = self._target if target else self._model.module
        with torch_threads(self._model.threads), torch.no_grad():
            return self._forward(module, steps, minibatch).cpu().numpy()

    def fit(
        self,
        steps: Steps,
        minibatch: Minibatch,
        targets: QTargets,
        loss: QLoss,
        huber: bool,
        rate: float,
        errors: Doubles,
    ) -> tuple[float, float, float]:
        error, signals = self._update(steps, minibatch, targets, loss, huber, rate)
        results = torch.cat([error, signals]).cpu().numpy()  # so that a GPU is waited for once
        errors[:] = results[:-3]
        total, norm, mean = results[-3:].tolist()
        return total, norm, mean

    def fit_each(
        self, steps: Steps, cells: Ints, targets: QTargets, loss: QLoss, huber: bool, rate: float
    ) -> Doubles:
        rows = [
            self._update(steps, Minibatch(row), QTargets(value, targets.weight), loss, huber, rate)
            for row, value in zip(cells, targets.value, strict=True)
        ]
        return torch.stack([signals for _, signals in rows]).cpu().double().numpy()

    def _update(
        self,
        steps: Steps,
        minibatch: Minibatch,
        targets: QTargets,
        loss: QLoss,
        huber: bool,
        rate: float,
    ) -> tuple[Tensor, Tensor]:
        """Returns the errors, and what `fit` does. It doesn't wait for a GPU."""
        model = self._model
        with torch_threads(model.threads):
            target, weight = map(model.feed.send, targets)
            action = model.feed.take(steps.action, minibatch.cells).long()
            taken = self._forward(model.module, steps, minibatch).gather(1, action)[:, 0]
            error = taken - target
            total = loss(error, weight, huber)
            torch.autograd.backward(total)
            return error.detach(), torch.stack([total, model.step(rate), taken.mean()]).detach()

    def sync(self, share: float) -> None:
        self._target_vector.lerp_(self._model.vector, share)

    def state(self) -> State:
        return self._model.state() | {"target": self._target_vector.cpu().numpy()}

    def restore(self, state: State) -> None:
        self._model.restore(state)
        self._target_vector.copy_(torch.tensor(state["target"]))

    def _forward(self, module: ActorCritic, steps: Steps, minibatch: Minibatch) -> Tensor:
        head, value, _ = self._model.forward(module, steps, minibatch)
        if module.spec.head == "dueling":
            return value[:, None] + head - head.mean(1, keepdim=True)
        return head


class TorchFutureEngine:
    def __init__(self, model: TorchModel) -> None:
        self._model = model

    def weights(self) -> Floats:
        return self._model.weights()

    def fit(
        self, steps: Steps, cells: Ints, targets: FutureTargets, loss: FutureLoss, rate: float
    ) -> tuple[float, float]:
        model = self._model
        with torch_threads(model.threads):
            target, weight = map(model.feed.send, targets)
            own, expected, _ = model.forward(model.module, steps, Minibatch(cells))
            own = own.view(len(cells), -1, target.shape[1])
            action = model.feed.take(steps.action, cells).long()[:, :, None]
            taken = own.gather(1, action.expand(-1, -1, target.shape[1]))[:, 0]
            total = loss(expected + taken - own.mean(1) - target, weight)
            torch.autograd.backward(total)
            results: list[float] = torch.stack([total.detach(), model.step(rate)]).tolist()
        return results[0], results[1]

    def state(self) -> State:
        return self._model.state()

    def restore(self, state: State) -> None:
        self._model.restore(state)
