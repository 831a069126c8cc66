"""Large float32 linear layers through oneDNN, with their backward pass."""

from typing import Any

import torch
from torch import Tensor, nn

from ffs_mmdet.acceleration.common import AcceleratedModule, get_compute_dtype
from ffs_mmdet.layers.onednn import apply_onednn_linear

# Below this, preparing a kernel for a new shape costs more than it saves.
_MIN_MULTIPLICATIONS = 2**23


class OneDNNLinear(AcceleratedModule, nn.Linear):
    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "onednn_linear": True}

    def forward(self, input: Tensor) -> Tensor:
        is_large = input.dim() == 2 and len(input) * self.weight.numel() >= _MIN_MULTIPLICATIONS
        if is_large and get_compute_dtype(input) == torch.float32:
            return _LinearFunction.apply(input, self.weight, self.bias)
        return super().forward(input)


class _LinearFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return apply_onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            apply_onednn_linear(grad, weight.T) if needs_input else None,
            apply_onednn_linear(grad.T, x.contiguous().T) if needs_weight else None,
            grad.sum(dim=0) if needs_bias else None,
        )
