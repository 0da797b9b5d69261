"""The PyTorch actor-critic, whose parameters are views of one flat vector."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from briskrl.core.arrays import Floats, Ints
from briskrl.core.seeds import draw_seed
from briskrl.core.specs import ModelSpec
from briskrl.nets import flat
from briskrl.nets.torch_encoders import Encoder, EncoderFactory, dense


def _tower(widths: tuple[int, ...], activation: str) -> nn.Sequential:
    return nn.Sequential(*list(dense(widths, activation))[:-1])


class ActorCritic(nn.Module):
    def __init__(self, spec: ModelSpec, encoder: EncoderFactory | None) -> None:
        super().__init__()
        self.spec = spec
        # The order of these attributes is the order of the flat vector, and so of saved weights.
        self.log_std = nn.Parameter(torch.zeros(spec.actions.continuous))
        self.encoder = Encoder(spec, encoder)
        self.lstm = nn.LSTM(self.encoder.features, spec.memory) if spec.memory else None
        features = self.encoder.features + spec.memory
        self.policy = _tower((features, *spec.hidden, spec.outputs), spec.activation)
        widths = (features, *spec.value_hidden, spec.value_outputs) if spec.has_value else ()
        self.value = _tower(widths, spec.activation)

    def forward(
        self,
        inputs: Tensor,
        memory: Tensor,
        lengths: Ints | None = None,
        needs_memory: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the head, the value and the next memory.

        With `lengths`, the inputs are runs of steps laid end to end, and `memory` has a row for
        the start of each. A run never crosses the start of an episode, so nothing needs resetting.
        The next memory is then right only with `needs_memory`, which is slower.
        """
        features = self.encoder(inputs)
        if self.lstm is not None:
            state = tuple(half.contiguous() for half in memory[None].chunk(2, 2))
            if lengths is None:
                recalled, state = self.lstm(features[None], state)
                recalled = recalled[0]
            else:
                filled = np.arange(lengths.max()) < lengths[:, None]
                places = torch.from_numpy(np.array(np.nonzero(filled)))
                places = places.pin_memory() if inputs.is_cuda else places
                run, step = places.to(inputs.device, non_blocking=True)
                padded = features.new_zeros(*filled.T.shape, features.shape[1])
                padded = padded.index_put((step, run), features)
                if needs_memory and lengths.min() < lengths.max():
                    packed = pack_padded_sequence(padded, lengths.tolist(), enforce_sorted=False)
                    packed, state = self.lstm(packed, state)
                    recalled = pad_packed_sequence(packed)[0]
                else:
                    recalled, state = self.lstm(padded, state)
                recalled = recalled[step, run]
            features, memory = torch.cat([features, recalled], 1), torch.cat(state, 2)[0]
        head = self.policy(features)
        if self.spec.actions.continuous:
            head = torch.cat([head, self.log_std.expand_as(head)], 1)
        if self.spec.future and self.training:  # acting has no use for the expectation stream
            return head, self.value(features), memory
        has_value = self.spec.has_value and not self.spec.future
        value = self.value(features)[:, 0] if has_value else head.new_zeros(len(head))
        return head, value, memory

    def initialize(self, source: np.random.Generator) -> None:
        """Draws what the compiled engine draws. A custom encoder keeps its own first weights."""
        gains = {self.policy[-1]: flat.POLICY_GAIN}
        if self.spec.has_value:
            gains[self.value[-1]] = flat.value_gain(self.spec)
        ours = [self.policy, self.value] + ([self.encoder] if self.spec.network != "custom" else [])
        for layer in (layer for module in ours for layer in module.modules()):
            if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
                gain = gains.get(layer, flat.HIDDEN_GAIN)
                matrix = flat.orthogonal(len(layer.weight), layer.weight[0].numel(), gain, source)
                layer.weight.data.copy_(torch.from_numpy(matrix).view(layer.weight.shape))
                is_hidden = layer in (*self.policy, *self.value) and layer not in gains
                layer.bias.data.fill_(flat.hidden_bias(self.spec) if is_hidden else 0.0)

    def flatten(self, device: str) -> Tensor:
        """Makes every parameter, and then every float buffer, a view of one vector on `device`."""
        self.to(device)
        tensors = [*self.parameters(), *(b for b in self.buffers() if b.is_floating_point())]
        vector = torch.zeros(sum(tensor.numel() for tensor in tensors), device=device)
        for tensor, view in zip(tensors, self.views(vector, tensors), strict=True):
            tensor.data = view.copy_(tensor.data)
        return vector

    def views(self, vector: Tensor, tensors: list[Tensor]) -> list[Tensor]:
        """Our convolutions are stored channels-last, which trains a third faster on a CPU."""
        pieces = vector.split_with_sizes([tensor.numel() for tensor in tensors])
        return [
            piece.view(tensor.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
            if tensor.ndim == 4 and self.spec.network != "custom"
            else piece.view(tensor.shape)
            for piece, tensor in zip(pieces, tensors, strict=True)
        ]


def actor_critic(
    spec: ModelSpec, encoder: EncoderFactory | None, source: np.random.Generator | None = None
) -> ActorCritic:
    """With a `source`, ready to train; without, ready to be given weights."""
    with torch.random.fork_rng(devices=[]):  # the caller's own torch seed is left alone
        if source is not None:
            torch.default_generator.manual_seed(draw_seed(source.spawn(1)[0]))
        module = ActorCritic(spec, encoder)
    if source is not None:
        module.initialize(source)
    return module


def with_weights(spec: ModelSpec, encoder: EncoderFactory | None, weights: Floats) -> ActorCritic:
    """An ordinary module, whose tensors share no memory."""
    module = actor_critic(spec, encoder).eval().requires_grad_(False)
    module.flatten("cpu").copy_(torch.from_numpy(weights))
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return module


class TorchNetwork:
    """Acts, on the CPU."""

    def __init__(self, module: ActorCritic) -> None:
        self._module = module.eval().requires_grad_(False)
        self.weights: Floats = module.flatten("cpu").numpy()

    def forward(
        self, inputs: Floats, head: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        with torch.inference_mode():
            outputs = self._module(torch.from_numpy(inputs), torch.from_numpy(memory))
        head[:], value[:], next_memory[:] = (output.numpy() for output in outputs)
