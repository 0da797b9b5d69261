"""A first convolution that skips the pixels which a batch of images has in common.

A convolution is linear, so conv(image) = conv(background) + conv(image - background). In most games
the second term has few pixels, and the first is worked out once for the whole batch.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from briskrl.core.arrays import Array, Floats
from briskrl.kernels.changes import find_changes, spread

_SMALLEST_BATCH = 32
_DENSEST = 0.12  # the share of changed pixels at which one thread of the dense convolution wins


class _Changes(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, base: Tensor, table: Tensor, batch: int, changes: tuple[Array, Floats]
    ) -> Tensor:
        ctx.changes, ctx.shape = changes, table.shape
        maps = base.expand(batch, -1, -1, -1).contiguous(memory_format=torch.channels_last)
        spread(*changes, table.detach().numpy(), maps.permute(0, 2, 3, 1).numpy(), False)
        return maps

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor, Tensor, None, None]:
        maps, table = slopes[0].permute(0, 2, 3, 1).contiguous(), torch.zeros(ctx.shape)
        places, amounts = ctx.changes
        spread(places, amounts, table.numpy(), maps.numpy(), True)
        return maps.sum(0, keepdim=True).permute(0, 3, 1, 2), table, None, None


class FirstConvolution(nn.Conv2d):
    """Gives what nn.Conv2d gives, to rounding. Its input must need no gradient."""

    def forward(self, input: Tensor) -> Tensor:
        size, stride = self.kernel_size[0], self.stride[0]
        is_plain = self.kernel_size[1] == size and self.padding == (0, 0) and not size % stride
        if is_plain and input.is_cpu and len(input) >= _SMALLEST_BATCH:
            # What two of any three images agree on is likely to be background.
            a, b, c = input[0], input[len(input) // 2], input[-1]
            background = a.where(a == b, c).contiguous()
            room = int(input.numel() * _DENSEST / torch.get_num_threads())
            places, amounts = np.empty((room, 4), np.uint32), np.empty(room, np.float32)
            images = input.flatten(1).contiguous().numpy()
            if (count := find_changes(images, background.numpy(), places, amounts)) >= 0:
                by_tap = self.weight.permute(1, 2, 3, 0).reshape(
                    self.in_channels, size, size // stride, stride, self.out_channels
                )
                table = by_tap.flip(2).transpose(2, 3).flatten(3).contiguous()
                changes = (places[:count], amounts[:count])
                base = self._dense(background[None])
                maps: Tensor = _Changes.apply(base, table, len(input), changes)  # type: ignore[no-untyped-call]
                return maps
        return self._dense(input)

    def _dense(self, images: Tensor) -> Tensor:
        return super().forward(images.contiguous(memory_format=torch.channels_last))
