"""The compiled engine: an MLP's forward pass, gradient and optimiser, without PyTorch."""

from collections.abc import Sequence

import numpy as np

from briskrl.core.arrays import Doubles, Floats, Ints, State
from briskrl.core.learning import ENGINE_SIGNALS, Loss, Minibatch, Targets, Terms
from briskrl.core.rollout import Rollout
from briskrl.core.scaling import Scaling
from briskrl.core.specs import ModelSpec, OptimizerSpec
from briskrl.kernels import mlp, optimizers
from briskrl.kernels import policy_gradient as pg
from briskrl.nets import flat
from briskrl.nets.inputs import Inputs


class CompiledNetwork:
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.policy_layers, self.value_layers, size = flat.towers(spec)
        self.weights: Floats = np.zeros(size, np.float32)
        self.log_std = self.weights[: spec.actions.continuous]
        self.relu = spec.activation == "relu"
        self._scratch = flat.acting_scratch(spec)

    def initialize(self, source: np.random.Generator) -> None:
        tables = ((self.policy_layers, flat.POLICY_GAIN), (self.value_layers, flat.VALUE_GAIN))
        for layers, last_gain in tables:
            for depth, (offset, fan_in, fan_out) in enumerate(layers, start=1):
                gain = last_gain if depth == len(layers) else flat.HIDDEN_GAIN
                matrix = flat.orthogonal(fan_out, fan_in, gain, source)
                self.weights[offset : offset + matrix.size] = matrix.ravel()

    def forward(
        self, inputs: Floats, head: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        layers = (self.policy_layers, self.value_layers)
        mlp.act(self.weights, *layers, self.relu, inputs, self._scratch, head, value)


class _Tower:
    """One stack of layers, with room for a minibatch's activations and slopes."""

    def __init__(self, network: CompiledNetwork, layers: Ints, capacity: int) -> None:
        self._net = (network.weights, layers, network.relu)
        self._kept = np.zeros((len(layers), capacity * layers[:, 2].max()), np.float32)
        self._slopes = np.zeros_like(self._kept)
        width = layers[-1, 2]
        self.outputs = self._kept[-1, : capacity * width].reshape(capacity, width)
        self.output_slopes = self._slopes[-1, : capacity * width].reshape(capacity, width)

    def forward(self, inputs: Floats) -> None:
        mlp.forward(*self._net, inputs, self._kept)

    def backward(self, inputs: Floats, gradient: Floats) -> None:
        mlp.backward(*self._net, inputs, self._kept, self._slopes, gradient)


class CompiledEngine:
    def __init__(
        self, network: CompiledNetwork, scaling: Scaling, optimizer: OptimizerSpec
    ) -> None:
        self._network = network
        self._inputs = Inputs(network.spec, scaling)
        self._choices = np.array(network.spec.actions.choices, np.int64)
        self._optimizer = optimizer
        self._gradient = np.zeros_like(network.weights)
        self._moments = flat.first_moments(optimizer, len(network.weights))
        self._updates = 0
        means, squares = self._moments
        self._groups = [
            (network.weights[part], self._gradient[part], means[part], squares[part], multiple)
            for part, multiple in flat.rate_groups(optimizer, network.value_layers[0, 0])
        ]
        self._make_room(0)

    def weights(self) -> Floats:
        return self._network.weights

    def fit(
        self,
        rollout: Rollout,
        targets: Targets,
        minibatches: Sequence[Minibatch],
        loss: Loss,
        terms: Terms,
        rate: float,
    ) -> Doubles:
        """`loss` isn't called: the kernels are its gradient, for these `terms`."""
        self._open(rollout, minibatches)
        policy, value, stats, gradient = self._policy, self._value, self._stats, self._gradient
        given = (rollout.log_prob.ravel(), targets.advantage.ravel(), targets.value.ravel())
        values, value_slopes = value.outputs.ravel(), value.output_slopes.ravel()
        numbers, log_std = np.array(terms, np.float64), self._network.log_std
        common = (self._action, self._old_head, numbers, stats, policy.output_slopes)
        signals = np.zeros((len(minibatches), len(ENGINE_SIGNALS)))
        for (cells, _), row in zip(minibatches, signals, strict=True):
            inputs = self._measure(rollout, cells)
            value.forward(inputs)
            pg.objective(cells, *given, values, numbers, stats, value_slopes, row)
            if len(log_std):
                pg.slopes_continuous(policy.outputs, cells, log_std, *common, gradient)
            else:
                pg.slopes_discrete(policy.outputs, cells, self._choices, *common)
            policy.backward(inputs, gradient)
            value.backward(inputs, gradient)
            row[-1] = self._descend(rate)
        return signals

    def divergence(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> float:
        self._open(rollout, minibatches)
        total = 0.0
        for cells, _ in minibatches:
            self._measure(rollout, cells)
            total += self._stats[pg.KL, : len(cells)].sum()
        return float(total / sum(len(cells) for cells, _ in minibatches))

    def state(self) -> State:
        return {"weights": self.weights(), "moments": self._moments, "updates": self._updates}

    def restore(self, state: State) -> None:
        self._network.weights[:] = state["weights"]
        self._moments[:] = state["moments"]
        self._updates = state["updates"]

    def _make_room(self, capacity: int) -> None:
        self._policy = _Tower(self._network, self._network.policy_layers, capacity)
        self._value = _Tower(self._network, self._network.value_layers, capacity)
        self._stats = np.zeros((4, capacity))

    def _open(self, rollout: Rollout, minibatches: Sequence[Minibatch]) -> None:
        largest = max(len(cells) for cells, _ in minibatches)
        if largest > self._stats.shape[1]:
            self._make_room(largest)
        self._mask = rollout.mask.reshape(rollout.age.size, -1)
        self._action = rollout.action.reshape(rollout.age.size, -1)
        self._old_head = rollout.head.reshape(rollout.age.size, -1)

    def _measure(self, rollout: Rollout, cells: Ints) -> Floats:
        inputs = self._inputs(rollout, cells)
        self._policy.forward(inputs)
        outputs, taken = self._policy.outputs, (self._action, self._old_head, self._stats)
        if len(self._choices):
            pg.measure_discrete(outputs, cells, self._choices, self._mask, *taken)
        else:
            pg.measure_continuous(outputs, cells, self._network.log_std, *taken)
        return inputs

    def _descend(self, rate: float) -> float:
        """Returns the gradient's norm before clipping."""
        spec, epsilon = self._optimizer, self._optimizer.epsilon
        norm = optimizers.norm(self._gradient)
        shrink = min(1.0, spec.max_grad_norm / (norm + 1e-6))
        self._updates += 1
        for weights, gradient, means, squares, multiple in self._groups:
            step = (shrink, rate * multiple)
            if spec.kind == "adam":
                optimizers.adam(weights, gradient, means, squares, *step, epsilon, self._updates)
            else:
                added = (epsilon, 0.0) if spec.kind == "rmsprop_tf" else (0.0, epsilon)
                optimizers.rmsprop(weights, gradient, squares, *step, *added)
        return norm
