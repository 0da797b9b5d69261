"""The PyTorch network, whose parameters are views of one flat vector."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from briskrl.core.arrays import Floats, Ints
from briskrl.core.seeds import draw_seed
from briskrl.core.specs import POLICY, VALUE, ModelSpec
from briskrl.engines.torch.modules import Encoder, EncoderFactory, sequential
from briskrl.engines.torch.sets import SetHead


class _LSTM(nn.LSTM):
    """Its weights stay views of the flat vector, which is all that the optimiser updates."""

    def flatten_parameters(self) -> None:
        """On CUDA, PyTorch's own would move them to a new buffer."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        if not self.weight_ih_l0.is_cuda:
            return super().forward(input, hx)
        # cuDNN copies them for each call instead, which costs little beside a minibatch.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "RNN module weights are not part")
            return super().forward(input, hx)


class Module(nn.Module):
    def __init__(self, spec: ModelSpec, encoder: EncoderFactory | None) -> None:
        super().__init__()
        self.spec = spec
        # The order of these attributes is the order of the architecture's flat vector.
        self.free_weights = nn.Parameter(torch.zeros(spec.free_weights))
        self.encoder = Encoder(spec, encoder)
        self.architecture = self.encoder.architecture
        lstm = self.architecture.lstm
        self.lstm = _LSTM(lstm.inputs, lstm.outputs) if lstm else None
        heads = self.architecture.heads.items()
        sets = self.architecture.set_networks
        self.heads = nn.ModuleDict(
            {
                name: SetHead(spec, sets[name]) if sets else sequential(layers)
                for name, layers in heads
            }
        )

    def forward(
        self,
        inputs: Tensor,
        memory: Tensor,
        lengths: Ints | None = None,
        needs_memory: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """Returns the features that the heads take, and the next memory.

        With `lengths`, the inputs are runs of steps laid end to end, and `memory` has a row for
        the start of each. A run never crosses the start of an episode, so nothing needs resetting.
        The next memory is then right only with `needs_memory`, which is slower.
        """
        features = self.encoder(inputs)
        if self.lstm is None:
            return features, memory
        state = tuple(half.contiguous() for half in memory[None].chunk(2, 2))
        if lengths is None:
            recalled, state = self.lstm(features[None], state)
            recalled = recalled[0]
        else:
            filled = np.arange(lengths.max()) < lengths[:, None]
            places = torch.from_numpy(np.array(np.nonzero(filled)))
            places = places.pin_memory() if inputs.is_cuda else places
            run, step = places.to(inputs.device, non_blocking=inputs.is_cuda)
            padded = features.new_zeros(*filled.T.shape, features.shape[1])
            padded = padded.index_put((step, run), features)
            if needs_memory and lengths.min() < lengths.max():
                packed = pack_padded_sequence(padded, lengths.tolist(), enforce_sorted=False)
                packed, state = self.lstm(packed, state)
                recalled = pad_packed_sequence(packed)[0]
            else:
                recalled, state = self.lstm(padded, state)
            recalled = recalled[step, run]
        return torch.cat([features, recalled], 1), torch.cat(state, 2)[0]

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


def new_module(
    spec: ModelSpec, encoder: EncoderFactory | None, rng: np.random.Generator | None = None
) -> Module:
    """With an `rng`, ready to train; without, ready to be given weights."""
    with torch.random.fork_rng(devices=[]):  # the caller's own torch seed is left alone
        if rng is not None:
            torch.default_generator.manual_seed(draw_seed(rng.spawn(1)[0]))
        module = Module(spec, encoder)
    if rng is not None:
        module.architecture.initialize(module.flatten("cpu").numpy(), rng)
    return module


def with_weights(spec: ModelSpec, encoder: EncoderFactory | None, weights: Floats) -> Module:
    """An ordinary module, whose tensors share no memory."""
    module = new_module(spec, encoder).eval().requires_grad_(False)
    module.flatten("cpu").copy_(torch.from_numpy(weights))
    for tensor in (*module.parameters(), *module.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return module


class TorchNetwork:
    """Acts, on the CPU."""

    def __init__(self, module: Module) -> None:
        self._module = module.eval().requires_grad_(False)
        self.weights: Floats = module.flatten("cpu").numpy()
        self._free = self.weights[: module.spec.free_weights]

    def forward(
        self, inputs: Floats, outputs: Floats, value: Floats, memory: Floats, next_memory: Floats
    ) -> None:
        features, own = self.features(inputs, memory, next_memory), -len(self._free) or None
        outputs[:, :own] = self.head(POLICY, features)
        if own:
            outputs[:, own:] = self._free
        if self._module.spec.actors_record_values:
            value[:] = self.head(VALUE, features)[:, 0]

    # No weight requires a gradient, so nothing here is recorded for one.
    def features(self, inputs: Floats, memory: Floats, next_memory: Floats) -> Floats:
        features, after = self._module(torch.from_numpy(inputs), torch.from_numpy(memory))
        next_memory[:] = after.numpy()
        encoded: Floats = features.detach().numpy()
        return encoded

    def head(self, name: str, inputs: Floats) -> Floats:
        outputs: Floats = self._module.heads[name](torch.from_numpy(inputs)).numpy()
        return outputs
