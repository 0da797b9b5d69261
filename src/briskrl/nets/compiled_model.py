"""A compiled network under training: its passes over a minibatch, and its optimiser."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from briskrl.core.arrays import Floats, Ints, State
from briskrl.core.rollout import Steps
from briskrl.core.scaling import Scaling
from briskrl.core.specs import OptimizerSpec
from briskrl.engines.compiled import optimizers
from briskrl.nets import flat
from briskrl.nets.compiled_layers import Encoder, Tower
from briskrl.nets.compiled_network import CompiledNetwork
from briskrl.nets.convolutions import ConvNet
from briskrl.nets.inputs import Inputs

_SMALLEST_SHARE = 16  # images, below which a thread costs more than it saves


class _SharedEncoder:
    """Shares a minibatch's images out among threads, each with its own encoder and gradient."""

    def __init__(
        self, network: CompiledNetwork, net: ConvNet, scaling: Scaling, capacity: int, threads: int
    ) -> None:
        count = max(1, min(threads, capacity // _SMALLEST_SHARE))
        room = max(-(-capacity // count), min(capacity, 2 * _SMALLEST_SHARE))
        self._inputs = [Inputs(network.spec, scaling) for _ in range(count)]
        self._encoders = [Encoder(net, network.layers.encoder, room) for _ in range(count)]
        self._own = slice(network.layers.encoder[0, 0], network.layers.policy[0, 0])
        self._gradients = np.zeros((count - 1, self._own.stop), np.float32)
        self._helpers = ThreadPoolExecutor(count)
        self._features = np.zeros((capacity, net.outputs), np.float32)

    def forward(self, weights: Floats, steps: Steps, cells: Ints) -> Floats:
        features = self._features[: len(cells)]

        def work(k: int, part: slice) -> None:
            features[part] = self._encoders[k].forward(weights, self._inputs[k](steps, cells[part]))

        self._share_out(work, len(cells))
        return features

    def backward(self, weights: Floats, grads: Floats, gradient: Floats) -> None:
        def work(k: int, part: slice) -> None:
            mine = self._gradients[k - 1] if k else gradient
            self._encoders[k].backward(weights, grads[part], mine)

        for theirs in self._gradients[: self._share_out(work, len(grads))]:
            gradient[self._own] += theirs[self._own]

    def _share_out(self, work: Callable[[int, slice], None], total: int) -> int:
        """Returns how many other threads took part."""
        share = -(-total // max(1, min(len(self._encoders), total // _SMALLEST_SHARE)))
        mine, *others = (slice(at, at + share) for at in range(0, total, share))
        jobs = [self._helpers.submit(work, *job) for job in enumerate(others, start=1)]
        work(0, mine)
        for job in jobs:
            job.result()
        return len(jobs)


class CompiledModel:
    """After `forward`, fill the towers' `grads` from their `outputs`, and call `backward`."""

    def __init__(
        self, network: CompiledNetwork, scaling: Scaling, optimizer: OptimizerSpec, threads: int
    ) -> None:
        self.spec = network.spec
        self.weights = network.weights
        self.gradient = np.zeros_like(network.weights)
        self._network = network
        self._scaling = scaling
        self._threads = threads
        self._inputs = Inputs(network.spec, scaling)
        self._optimizer = optimizer
        self._moments = flat.first_moments(optimizer, len(self.weights))
        self._updates = self._capacity = 0
        means, squares = self._moments
        self._groups = [
            (self.weights[part], self.gradient[part], means[part], squares[part], multiple)
            for part, multiple in flat.rate_groups(optimizer, network.layers.value_start)
        ]
        self._encoder: _SharedEncoder | None = None
        has_more = network.convnet or len(network.layers.value)
        self.is_plain = optimizer.kind == "adam" and not has_more  # one tower, under Adam

    def forward(self, weights: Floats, steps: Steps, cells: Ints) -> list[Tower]:
        """Returns the policy's tower, and the value's if there is one."""
        if len(cells) > self._capacity:
            self._make_room(len(cells))
        if self._encoder:
            features = self._encoder.forward(weights, steps, cells)
        else:
            features = self._inputs(steps, cells)
        for tower in self._towers:
            tower.forward(weights, features)
        self._count = len(cells)
        return self._towers

    def backward(self) -> None:
        if self._encoder:
            grads = self._feature_slopes[:, : self._count]
            for tower, by_feature in zip(self._towers, grads, strict=True):
                tower.backward(self.weights, self.gradient, by_feature)
            self._encoder.backward(self.weights, grads.sum(0), self.gradient)
        else:
            for tower in self._towers:
                tower.backward(self.weights, self.gradient)

    def step(self, rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        spec, epsilon = self._optimizer, self._optimizer.epsilon
        norm = optimizers.norm(self.gradient)
        shrink = optimizers.shrinkage(norm, spec.max_grad_norm)
        self._updates += 1
        for weights, gradient, means, squares, multiple in self._groups:
            step = (shrink, rate * multiple)
            if spec.kind == "adam":
                optimizers.adam(weights, gradient, means, squares, *step, epsilon, self._updates)
            elif spec.kind == "rmsprop_centered":
                optimizers.centered_rmsprop(weights, gradient, means, squares, *step, epsilon)
            else:
                added = (epsilon, 0.0) if spec.kind == "rmsprop_tf" else (0.0, epsilon)
                optimizers.rmsprop(weights, gradient, squares, *step, *added)
        return norm

    def hand_over(
        self, steps: Steps, cells: Ints, rate: float
    ) -> tuple[Floats, tuple[Ints, Floats, Floats, Floats, Floats], optimizers.Adam]:
        """Lets a kernel update a plain model, once for each row of `cells`."""
        if cells.shape[1] > self._capacity:
            self._make_room(cells.shape[1])
        numbers = (self._optimizer.max_grad_norm, rate, self._optimizer.epsilon, self._updates)
        self._updates += len(cells)
        adam = (*self._groups[0][:4], *numbers)
        return self._inputs(steps, cells.ravel()), self._towers[0].arrays, adam

    def state(self) -> State:
        return {"weights": self.weights, "moments": self._moments, "updates": self._updates}

    def restore(self, state: State) -> None:
        self.weights[:] = state["weights"]
        self._moments[:] = state["moments"]
        self._updates = int(state["updates"])

    def _make_room(self, capacity: int) -> None:
        self._capacity = capacity
        network, layers = self._network, self._network.layers
        self._towers = [Tower(t, capacity) for t in (layers.policy, layers.value) if len(t)]
        if net := network.convnet:
            self._encoder = _SharedEncoder(network, net, self._scaling, capacity, self._threads)
            self._feature_slopes = np.zeros((len(self._towers), capacity, net.outputs), np.float32)
