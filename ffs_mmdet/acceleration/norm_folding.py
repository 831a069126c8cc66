"""Folds BatchNorm, with its running statistics, into the convolution before it."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

type ScaleAndShift = tuple[Tensor, Tensor]
type NormCache = WeakKeyDictionary[nn.Module, tuple[Any, ScaleAndShift]]

_norm_cache: NormCache = WeakKeyDictionary()
_expanded_norm_cache: NormCache = WeakKeyDictionary()


def get_versions(tensors: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), tensor._version) for tensor in tensors]


def fold_norm(conv: Any, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """Return the weight and the bias. `norm` may be None."""
    weight, bias = conv.weight, conv.bias
    if norm is not None:
        if torch.compiler.is_compiling() or not _is_frozen(norm):
            scale, shift = _compute_scale_and_shift(norm)
        else:
            scale, shift = _get_cached(_norm_cache, norm, lambda: _compute_scale_and_shift(norm))
        weight, bias = weight * scale, shift if bias is None else shift + bias * scale.flatten()
    return weight.to(dtype), None if bias is None else bias.to(dtype)


def fold_norms(
    pairs: Sequence[tuple[Any, Any]], dtype: torch.dtype
) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """`fold_norm` in one GPU kernel, for each trained convolution whose norm is frozen."""
    pairs = [
        (conv, norm)
        for conv, norm in pairs
        if conv.weight.requires_grad and conv.bias is None and _is_frozen(norm)
    ]
    if not pairs:
        return {}

    def get_expanded(conv: Any, norm: Any) -> ScaleAndShift:
        def expand_scale() -> ScaleAndShift:
            # A multi-tensor kernel needs operands of one shape and layout.
            scale, shift = _compute_scale_and_shift(norm)
            return torch.empty_like(conv.weight).copy_(scale), shift

        return _get_cached(_expanded_norm_cache, norm, expand_scale)

    scales, shifts = zip(*(get_expanded(*pair) for pair in pairs), strict=True)
    weights = _MultiplyEach.apply(scales, *(conv.weight for conv, _ in pairs))
    return {
        conv: (weight.to(dtype), shift.to(dtype))
        for (conv, _), weight, shift in zip(pairs, weights, shifts, strict=True)
    }


def _is_frozen(norm: Any) -> bool:
    return not (norm.weight.requires_grad or norm.bias.requires_grad)


def _get_cached(cache: NormCache, norm: Any, compute: Callable[[], ScaleAndShift]) -> ScaleAndShift:
    versions = get_versions([norm.weight, norm.bias, norm.running_mean, norm.running_var])
    if norm not in cache or cache[norm][0] != versions:
        # A tensor from inference mode could not be saved for a later backward pass.
        with torch.inference_mode(False):
            cache[norm] = versions, compute()
    return cache[norm][1]


def _compute_scale_and_shift(norm: Any) -> ScaleAndShift:
    """Return the factor (C, 1, 1, 1) of a convolution's weight, and the bias (C,)."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale[:, None, None, None], norm.bias - norm.running_mean * scale


class _MultiplyEach(torch.autograd.Function):
    """The backward pass of `torch._foreach_mul` would launch a kernel per tensor."""

    @staticmethod
    def forward(ctx: Any, factors: tuple[Tensor, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.factors = factors
        return tuple(torch._foreach_mul(tensors, factors))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch._foreach_mul(grads, ctx.factors)
