"""bfloat16 in the expensive layers. Boxes, final logits, synthesis and losses stay in float32."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ffs_mmdet.acceleration.common import AcceleratedModule


class Bfloat16(AcceleratedModule):
    """Runs `forward` under bfloat16 autocast."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(_get_device_type(args, kwargs), torch.bfloat16):
            return super().forward(*args, **kwargs)


class Float32(AcceleratedModule):
    """Runs `forward` on float32 arguments, with autocast disabled."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(_get_device_type(args, kwargs), torch.bfloat16, enabled=False):
            return super().forward(*_cast_to_float32(args), **kwargs)


class Float32Output(AcceleratedModule):
    """Casts the output of `forward` to float32."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _cast_to_float32(super().forward(*args, **kwargs))


def _get_device_type(*arguments: object) -> str:
    return next(leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Tensor)).device.type


def _cast_to_float32(values: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, values)
