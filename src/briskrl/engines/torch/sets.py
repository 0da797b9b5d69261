"""A set network in PyTorch: the reference for `kernels.sets`, and what ONNX is made from."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from briskrl.core.specs import ModelSpec
from briskrl.engines.architecture import SetNetwork
from briskrl.engines.torch.modules import sequential
from briskrl.kernels.attention import HEADS, KEY_DIM, VALUE_DIM
from briskrl.kernels.sets import COUNT_SCALE


def _attending(encoder: nn.Module, rows: Tensor, is_real: Tensor) -> Tensor:
    first, _, projection, last, _ = encoder.children()
    own = first(rows).relu()
    parts = projection(own).unflatten(2, (-1, HEADS)).permute(0, 3, 1, 2)
    query, key, value = parts.split([KEY_DIM, KEY_DIM, VALUE_DIM], 3)
    lowest = own.new_tensor(torch.finfo(torch.float32).min)
    scores = torch.where(is_real[:, None, None], query @ key.transpose(2, 3), lowest)
    gathered = (scores.softmax(3) @ value).permute(0, 2, 3, 1).flatten(2)
    encoded: Tensor = last(torch.cat([own, gathered], 2)).relu()
    return encoded


class SetHead(nn.Module):
    def __init__(self, spec: ModelSpec, network: SetNetwork) -> None:
        super().__init__()
        assert spec.sets
        self._sets, self._plain, self._attends = spec.sets, network.plain, spec.attention
        # The order of these attributes is the order of the flat vector.
        self.encoders = nn.ModuleList(map(sequential, network.encoders))
        self.context = sequential(network.context)
        self.pointer = sequential(network.pointer)

    def forward(self, inputs: Tensor) -> Tensor:
        sets = [inputs[:, x.span].reshape(-1, x.rows, x.columns) for x in self._sets.each]
        return self.on_sets(inputs, sets, [(rows != 0).any(2) for rows in sets])

    def on_sets(self, inputs: Tensor, sets: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
        """Only the plain `inputs` are read. The sets may have any number of rows."""
        pooled, encoded = [inputs[:, span] for span in self._plain], []
        for encoder, rows, is_real in zip(self.encoders, sets, real, strict=True):
            own = _attending(encoder, rows, is_real) if self._attends else encoder(rows)
            encoded.append(own := own * is_real[..., None])
            count = is_real.float().sum(1, keepdim=True)
            pooled += [own.sum(1) / count.clamp(min=1), own.amax(1), COUNT_SCALE * count.log1p()]
        context: Tensor = self.context(torch.cat(pooled, 1))
        if not len(self.pointer) or (k := self._sets.pointer) is None:
            return context
        keys = self.pointer[0](encoded[k])
        scores = self.pointer[1]((keys + context[:, None, : keys.shape[2]]).relu())[..., 0]
        return torch.cat([scores * real[k], context[:, keys.shape[2] :]], 1)
