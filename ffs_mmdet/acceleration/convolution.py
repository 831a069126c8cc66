"""Convolution, frozen BatchNorm, shortcut and ReLU as one pass over memory."""

from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ffs_mmdet.acceleration.common import AcceleratedModule, get_compute_dtype
from ffs_mmdet.acceleration.norm_folding import fold_norm, get_versions
from ffs_mmdet.acceleration.winograd import WinogradConvolution, is_winograd_faster
from ffs_mmdet.layers.onednn import has_onednn

_HAS_ONEDNN = has_onednn()
# Folded and packed weights of layers that are not being trained.
_weight_cache: WeakKeyDictionary[nn.Module, tuple[Any, Tensor, Tensor | None]] = WeakKeyDictionary()


class FusedConv2d(AcceleratedModule, nn.Conv2d):
    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "fused_convolutions": True}

    def forward(self, input: Tensor) -> Tensor:
        return convolve_fused(
            self, input, onednn=not self.cuda_branches, triton=self.triton_kernels
        )


def is_fusable_convolution(layer: nn.Module) -> bool:
    return (
        type(layer) is nn.Conv2d
        and layer.padding_mode == "zeros"
        and not isinstance(layer.padding, str)
    )


def convolve_fused(
    conv: Any,
    x: Tensor,
    norm: Any = None,
    *,
    onednn: bool,
    triton: bool = False,
    relu: bool = False,
    shortcut: Tensor | None = None,
    folded: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """relu(norm(conv(x)) + shortcut), where `norm` uses its running statistics.

    Args:
        folded: this convolution's entry of `fold_norms`.
    """
    x = x.to(get_compute_dtype(x))
    if onednn and is_winograd_faster(conv, x):
        if torch.is_grad_enabled():
            _weight_cache.pop(conv, None)
        y = WinogradConvolution.apply(x, *fold_norm(conv, norm, x.dtype))
        return _add_and_activate(y, shortcut, relu)
    geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
    sources = [conv.weight, conv.bias]
    if norm is not None:
        sources += [norm.weight, norm.bias, norm.running_mean, norm.running_var]
    tensors = [tensor for tensor in sources if tensor is not None]
    use_onednn = onednn and _HAS_ONEDNN and x.dtype != torch.float64
    if torch.compiler.is_compiling():
        weight, bias = fold_norm(conv, norm, x.dtype)
    elif torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (x, shortcut, *tensors)
    ):
        # Fused optimizers change weights without incrementing their version counter.
        _weight_cache.pop(conv, None)
        weight, bias = folded or fold_norm(conv, norm, x.dtype)
    elif conv.training and conv.weight.requires_grad:
        weight, bias = fold_norm(conv, norm, x.dtype)
    else:
        cache_key = (x.dtype, get_versions(tensors))
        if conv not in _weight_cache or _weight_cache[conv][0] != cache_key:
            weight, bias = fold_norm(conv, norm, x.dtype)
            if use_onednn:
                weight = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, x.shape)
            _weight_cache[conv] = (cache_key, weight, bias)
        _, weight, bias = _weight_cache[conv]
    if use_onednn:
        return _OneDNNConv.apply(x, weight, bias, shortcut, geometry, relu)
    is_fused = triton and bias is not None and _supports_fused_epilogue(x, shortcut)
    y = F.conv2d(
        x, weight, None if is_fused else bias, conv.stride, conv.padding, conv.dilation, conv.groups
    )
    if is_fused:
        from ffs_mmdet.acceleration.gpu_operators import AddAndActivate

        y = y.contiguous(memory_format=torch.channels_last)
        return AddAndActivate.apply(y, bias, shortcut, relu)
    return _add_and_activate(y, shortcut, relu)


def _supports_fused_epilogue(x: Tensor, shortcut: Tensor | None) -> bool:
    """A compiler fuses these operators itself."""
    return (
        not torch.compiler.is_compiling()
        and x.dtype != torch.float64
        and x.is_contiguous(memory_format=torch.channels_last)
        and (shortcut is None or shortcut.is_contiguous(memory_format=torch.channels_last))
    )


def _add_and_activate(y: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    y = y if shortcut is None else y.add_(shortcut)
    return y.relu_() if relu else y


class _OneDNNConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        shortcut: Tensor | None,
        geometry: tuple[Any, ...],
        relu: bool,
    ) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        if shortcut is None:
            y = convolve(x, weight, bias, *geometry, "relu" if relu else "none", [], "")
        else:
            activation = "relu" if relu else None
            y = convolve.binary(
                x, shortcut, weight, bias, *geometry, "add", None, activation, [], None
            )
        if any(ctx.needs_input_grad):
            ctx.geometry = geometry
            ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, activated = ctx.saved_tensors
        padding, stride, dilation, groups = ctx.geometry
        if activated is not None:
            grad = torch.ops.aten.threshold_backward(grad, activated, 0)
        needs_input, needs_weight, needs_bias, needs_shortcut = ctx.needs_input_grad[:4]
        # For this input gradient, oneDNN's forward kernel is three times as fast as its backward.
        pointwise = weight.shape[2:] == stride == (1, 1) and padding == (0, 0) and groups == 1
        output_mask = [needs_input and not pointwise, needs_weight, needs_bias]
        gradients = torch.ops.aten.convolution_backward(
            grad,
            x,
            weight,
            [len(weight)],
            stride,
            padding,
            dilation,
            False,
            [0],
            groups,
            output_mask,
        )
        input_grad, weight_grad, bias_grad = (
            gradient if is_needed else None
            for gradient, is_needed in zip(gradients, output_mask, strict=True)
        )
        if needs_input and pointwise:
            transposed = weight.transpose(0, 1).contiguous()
            convolve = torch.ops.mkldnn._convolution_pointwise
            input_grad = convolve(grad, transposed, None, *ctx.geometry, "none", [], "")
        return input_grad, weight_grad, bias_grad, grad if needs_shortcut else None, None, None
