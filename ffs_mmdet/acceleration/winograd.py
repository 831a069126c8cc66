"""3x3 convolutions on a CPU by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

It takes a quarter of the multiplications, with a relative error near 3e-6. Each 4x4 tile of the
output depends on a 6x6 tile of the input, and each of those 36 positions is one matrix product.
T is a number of tiles, C of input channels and K of output channels.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.layers.onednn import apply_onednn_linear, has_onednn

_TILE_SIZE, _WINDOW_SIZE = 4, 6
# With fewer, the transforms cost most of what the products save.
_MIN_CHANNELS, _MIN_TILES = 128, 96
# This bounds the intermediates, so that they stay in the CPU's cache.
_TILES_PER_CHUNK = 320
# It has not been timed with AVX-512, whose direct kernels are faster relative to the memory.
_IS_FASTER = has_onednn() and torch.backends.cpu.get_cpu_capability() == "AVX2"


def _build_transforms() -> list[Tensor]:
    """Return the matrices for flattened tiles: of the input, of the weight and of the output."""
    points = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)

    def evaluate_polynomial(coefficient_count: int) -> Tensor:
        """At `points`, and at infinity, which gives the leading coefficient."""
        powers = points[:, None] ** torch.arange(coefficient_count)
        return torch.cat([powers, torch.eye(coefficient_count)[-1:]])

    # A correlation is the transpose of a product of polynomials by evaluation and interpolation.
    interpolation = evaluate_polynomial(_WINDOW_SIZE).inverse()
    matrices = (interpolation.T, evaluate_polynomial(3), evaluate_polynomial(_TILE_SIZE).T)
    return [torch.kron(matrix.contiguous(), matrix.contiguous()).float() for matrix in matrices]


_INPUT_TRANSFORM, _WEIGHT_TRANSFORM, _OUTPUT_TRANSFORM = _build_transforms()


def is_winograd_faster(conv: Any, x: Tensor) -> bool:
    return (
        _IS_FASTER
        and x.dtype == torch.float32
        and (conv.kernel_size, conv.groups) == ((3, 3), 1)
        and conv.stride == conv.padding == conv.dilation == (1, 1)
        and min(conv.in_channels, conv.out_channels) >= _MIN_CHANNELS
        and len(x) * math.prod(_count_tiles(x)) >= _MIN_TILES
    )


class WinogradConvolution(torch.autograd.Function):
    """`conv2d` with a padding of 1. The output is channels-last."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_input, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            _convolve(grad, weight.flip(2, 3).transpose(0, 1), None) if needs_input else None,
            _compute_weight_gradient(x, grad) if needs_weight else None,
            grad.sum(dim=(0, 2, 3)) if needs_bias else None,
        )


def _convolve(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weights = (_WEIGHT_TRANSFORM @ weight.flatten(0, 1).flatten(1).T).unflatten(1, weight.shape[:2])
    shape = (len(x), len(weight), *x.shape[2:])
    y = torch.empty(shape, dtype=x.dtype, memory_format=torch.channels_last)
    for images, rows in _list_chunks(x):
        windows = _transform_tiles(_INPUT_TRANSFORM, x[images], rows, margin=1)
        products = torch.stack(list(map(apply_onednn_linear, windows, weights, strict=True)))
        tiles = (_OUTPUT_TRANSFORM @ products.flatten(1)).view(-1, len(weight))
        if bias is not None:
            tiles += bias
        target = y[images, :, rows].permute(0, 2, 3, 1)
        tiles = tiles.view(_TILE_SIZE, _TILE_SIZE, len(target), -1, _count_tiles(x)[1], len(weight))
        pixels = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
        target.copy_(pixels[:, : target.shape[1], : target.shape[2]])
    return y


def _compute_weight_gradient(x: Tensor, grad: Tensor) -> Tensor:
    gradients = x.new_zeros(_WINDOW_SIZE**2, grad.shape[1], x.shape[1])
    for images, rows in _list_chunks(x):
        windows = _transform_tiles(_INPUT_TRANSFORM, x[images], rows, margin=1)
        product_grads = _transform_tiles(_OUTPUT_TRANSFORM.T, grad[images], rows, margin=0)
        for total, window, product_grad in zip(gradients, windows, product_grads, strict=True):
            total += apply_onednn_linear(product_grad.T, window.T)
    kernels = (_WEIGHT_TRANSFORM.T @ gradients.flatten(1)).view(3, 3, *gradients.shape[1:])
    return kernels.permute(2, 3, 0, 1)


def _count_tiles(x: Tensor) -> tuple[int, int]:
    """Return the number of rows and of columns of tiles in an image."""
    return math.ceil(x.shape[2] / _TILE_SIZE), math.ceil(x.shape[3] / _TILE_SIZE)


def _list_chunks(x: Tensor) -> Iterator[tuple[slice, slice]]:
    """Yield ranges of images and of pixel rows: several small images, or a strip of a large one."""
    row_count, column_count = _count_tiles(x)
    strip_count = math.ceil(row_count * column_count / _TILES_PER_CHUNK)
    height = _TILE_SIZE * math.ceil(row_count / strip_count)
    image_count = max(1, _TILES_PER_CHUNK // (row_count * column_count))
    for image, top in itertools.product(
        range(0, len(x), image_count), range(0, x.shape[2], height)
    ):
        yield slice(image, image + image_count), slice(top, min(top + height, x.shape[2]))


def _transform_tiles(transform: Tensor, x: Tensor, rows: slice, margin: int) -> Tensor:
    """Return (36, T, C) for the tiles in `rows`, each with a zero-padded `margin` around it."""
    top, bottom = rows.start - margin, rows.stop + (rows.start - rows.stop) % _TILE_SIZE + margin
    strip = x[:, :, max(top, 0) : bottom].permute(0, 2, 3, 1)
    horizontal = (margin, margin + -x.shape[3] % _TILE_SIZE)
    strip = F.pad(strip, (0, 0, *horizontal, max(-top, 0), max(bottom - x.shape[2], 0)))
    size = _TILE_SIZE + 2 * margin
    tiles = strip.unfold(1, size, _TILE_SIZE).unfold(2, size, _TILE_SIZE).permute(4, 5, 0, 1, 2, 3)
    return (transform @ tiles.reshape(size**2, -1)).view(len(transform), -1, x.shape[1])
