"""Channels-last tensors, the layout that convolution kernels compute in."""

from typing import Any

import torch
from torch import Tensor, nn

from ffs_mmdet.acceleration.common import AcceleratedModule


class ChannelsLastInput(AcceleratedModule):
    """A backbone that converts its input to channels-last."""

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        return super().forward(x.contiguous(memory_format=torch.channels_last), *args, **kwargs)


def convert_weights_to_channels_last(detector: nn.Module) -> None:
    for name in ("backbone", "neck", "rpn_head"):
        if (module := getattr(detector, name, None)) is not None:
            module.to(memory_format=torch.channels_last)
