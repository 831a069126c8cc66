"""FPN's top-down sums, without allocating the upsampled level or the result."""

from typing import Any

import torch
from mmdet.models.necks import FPN
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.acceleration.common import AcceleratedModule


class InPlaceFPN(AcceleratedModule, FPN):
    @property
    def supports_in_place(self) -> bool:
        return (
            not self.add_extra_convs
            and self.upsample_cfg == {"mode": "nearest"}
            # An activation's backward pass needs the output that would be overwritten.
            and not self.lateral_convs[0].with_activation
        )

    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "in_place_pyramid": self.supports_in_place}

    def forward(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        # A compiler fuses these sums itself.
        if not self.supports_in_place or torch.compiler.is_compiling():
            return super().forward(inputs)
        inputs = inputs[self.start_level : self.backbone_end_level]
        levels = [conv(x) for conv, x in zip(self.lateral_convs, inputs, strict=True)]
        for index in reversed(range(len(levels) - 1)):
            fine, coarse = levels[index : index + 2]
            if fine.shape[2:] == tuple(2 * side for side in coarse.shape[2:]):
                levels[index] = _AddUpsampled.apply(fine, coarse)
            else:
                levels[index] = fine + F.interpolate(coarse, fine.shape[2:])
        outputs = [conv(x) for conv, x in zip(self.fpn_convs, levels, strict=True)]
        while len(outputs) < self.num_outs:
            outputs.append(F.max_pool2d(outputs[-1], 1, stride=2))
        return tuple(outputs)


class _AddUpsampled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fine: Tensor, coarse: Tensor) -> Tensor:
        ctx.mark_dirty(fine)
        fine.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).add_(coarse[:, :, :, None, :, None])
        return fine

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, F.avg_pool2d(grad, 2, divisor_override=1)
