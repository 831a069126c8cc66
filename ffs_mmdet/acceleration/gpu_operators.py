"""Fused GPU operators. They are registered with torch, so they trace and compile as its own do.

Registration takes time, so callers import this module on first use.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_PIXEL_BLOCK, _CHANNEL_BLOCK = 32, 64
_WARP_SIZE, _MAX_WARP_COUNT = 32, 16


def _register_operator[F: Callable[..., object]](
    allocate_outputs: Callable[..., object], mutates_args: Sequence[str] = ()
) -> Callable[[F], F]:
    """Like `custom_op`, whose first call would spend seconds importing the compiler."""

    def decorate(function: F) -> F:
        name = function.__name__.lstrip("_")
        schema = torch.library.infer_schema(function, mutates_args=mutates_args)
        torch.library.define(f"ffs::{name}", schema)
        torch.library.impl(f"ffs::{name}", ("cpu", "cuda"), function)
        torch.library.register_fake(f"ffs::{name}", allocate_outputs)
        return getattr(torch.ops.ffs, name).default

    return decorate


class AddAndActivate(torch.autograd.Function):
    """relu(outputs + bias + shortcut), in-place and in one pass. The maps are channels-last."""

    @staticmethod
    def forward(
        ctx: Any, outputs: Tensor, bias: Tensor, shortcut: Tensor | None, relu: bool
    ) -> Tensor:
        _add_and_activate(outputs, bias, shortcut, relu)
        ctx.mark_dirty(outputs)
        ctx.save_for_backward(outputs if relu else None)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if (activated := ctx.saved_tensors[0]) is not None:
            grad = torch.ops.aten.threshold_backward(grad, activated, 0)
        _, needs_bias, needs_shortcut, _ = ctx.needs_input_grad
        bias_grad = grad.sum(dim=(0, 2, 3)) if needs_bias else None
        return grad, bias_grad, grad if needs_shortcut else None, None


@_register_operator(lambda *_: None, mutates_args=["outputs"])
def _add_and_activate(outputs: Tensor, bias: Tensor, shortcut: Tensor | None, relu: bool) -> None:
    pixel_count, channel_count = outputs.numel() // len(bias), len(bias)
    grid = (math.ceil(pixel_count / _PIXEL_BLOCK) * math.ceil(channel_count / _CHANNEL_BLOCK),)
    sizes = (pixel_count, channel_count, relu, _PIXEL_BLOCK, _CHANNEL_BLOCK)
    _launch_kernel("add_and_activate", grid, outputs, bias, shortcut, *sizes)


@_register_operator(lambda _, valid_mask, __: valid_mask.new_empty(valid_mask.shape))
def suppress_sorted_boxes(boxes: Tensor, valid_mask: Tensor, iou_threshold: float) -> Tensor:
    """Return the keep mask of greedy NMS on each group of sorted `boxes` (groups, N, 4)."""
    keep_mask = valid_mask.clone(memory_format=torch.contiguous_format)
    group_count, box_count = keep_mask.shape
    block = _round_to_power_of_two(box_count)
    _launch_kernel(
        "suppress_sorted_boxes",
        (group_count,),
        boxes.float().contiguous(),
        keep_mask,
        box_count,
        iou_threshold,
        block,
        num_warps=min(math.ceil(block / (4 * _WARP_SIZE)), _MAX_WARP_COUNT),
    )
    return keep_mask


def _allocate_pooled(
    levels: Sequence[Tensor], boxes: Tensor, _: Tensor, size: Sequence[int], *__: object
) -> Tensor:
    shape = (boxes.shape[0] * boxes.shape[1], *size, levels[0].shape[1])
    return levels[0].new_empty(shape).permute(0, 3, 1, 2)


@_register_operator(_allocate_pooled)
def align_rois(
    levels: Sequence[Tensor],
    boxes: Tensor,
    box_levels: Tensor,
    size: Sequence[int],
    scales: Sequence[float],
    sampling_ratio: int,
) -> Tensor:
    """Aligned RoIAlign of `boxes` (B, R, 4), each on its level of a pyramid: (B * R, C, *size)."""
    pooled = _allocate_pooled(levels, boxes, box_levels, size)
    levels = [level.contiguous(memory_format=torch.channels_last) for level in levels]
    _launch_roi_kernels(levels, pooled, boxes, box_levels, scales, sampling_ratio, backward=False)
    return pooled


def _allocate_level_gradients(grad: Tensor, shapes: Sequence[int], *_: object) -> list[Tensor]:
    """`shapes` concatenates each level's (B, H, W, C)."""
    return [
        grad.new_zeros(shapes[start : start + 4], dtype=torch.float32).permute(0, 3, 1, 2)
        for start in range(0, len(shapes), 4)
    ]


@_register_operator(_allocate_level_gradients)
def _compute_level_gradients(
    grad: Tensor,
    shapes: Sequence[int],
    boxes: Tensor,
    box_levels: Tensor,
    scales: Sequence[float],
    sampling_ratio: int,
) -> list[Tensor]:
    gradients = _allocate_level_gradients(grad, shapes)
    grad = grad.contiguous(memory_format=torch.channels_last)
    _launch_roi_kernels(gradients, grad, boxes, box_levels, scales, sampling_ratio, backward=True)
    return gradients


def _save_roi_arguments(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    levels, boxes, box_levels, _, *ctx.settings = inputs
    ctx.shapes = [level.shape[dimension] for level in levels for dimension in (0, 2, 3, 1)]
    ctx.save_for_backward(boxes, box_levels)


def _backpropagate_rois(ctx: Any, grad: Tensor) -> tuple[list[Tensor] | None, ...]:
    gradients = _compute_level_gradients(grad, ctx.shapes, *ctx.saved_tensors, *ctx.settings)
    return [gradient.to(grad.dtype) for gradient in gradients], *[None] * 5


torch.library.register_autograd(
    "ffs::align_rois", _backpropagate_rois, setup_context=_save_roi_arguments
)


def _launch_roi_kernels(
    levels: Sequence[Tensor],
    pooled: Tensor,
    boxes: Tensor,
    box_levels: Tensor,
    scales: Sequence[float],
    sampling_ratio: int,
    *,
    backward: bool,
) -> None:
    _, channel_count, row_count, column_count = pooled.shape
    grid = (boxes.shape[1], row_count, len(boxes))
    tensors = (pooled, boxes.float().contiguous(), box_levels.clamp(0, len(levels) - 1))
    block = _round_to_power_of_two(channel_count)
    settings = (channel_count, row_count, column_count, sampling_ratio, backward, block)
    for index, (level, scale) in enumerate(zip(levels, scales, strict=True)):
        geometry = (index, scale, *level.shape[2:])
        _launch_kernel("align_rois", grid, level, *tensors, *geometry, *settings, num_warps=1)


def _launch_kernel(
    name: str, grid: tuple[int, ...], tensor: Tensor, *arguments: object, **options: object
) -> None:
    from ffs_mmdet.acceleration import triton_kernels

    with torch.cuda.device_of(tensor):
        # A fused multiply-add could make the union of equal boxes smaller than their intersection.
        getattr(triton_kernels, name)[grid](tensor, *arguments, enable_fp_fusion=False, **options)


def _round_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
