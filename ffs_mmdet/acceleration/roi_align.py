"""Exact RoIAlign on the CPU as one weighted `embedding_bag`.

Each output bin is a weighted sum of pixels, and a pixel's channels are one row of a table. The
weights are the product of a vertical and a horizontal factor, so all the sample points of a bin
merge into one weight per pixel.
"""

from typing import Any, NamedTuple

import torch
from mmcv.ops import RoIAlign
from mmdet.models.roi_heads import SingleRoIExtractor
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.acceleration.common import AcceleratedModule, flatten_pixels


class EmbeddingBagRoIExtractor(AcceleratedModule, SingleRoIExtractor):
    @property
    def supports_embedding_bag(self) -> bool:
        layer = self.roi_layers[0]
        return type(layer) is RoIAlign and layer.aligned and layer.pool_mode == "avg"

    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "roi_align": self.supports_embedding_bag}

    def forward(
        self, feats: tuple[Tensor, ...], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        if not self.supports_embedding_bag:
            return super().forward(feats, rois, roi_scale_factor)
        return align_rois(self, feats, rois, roi_scale_factor)


def align_rois(
    extractor: Any, levels: tuple[Tensor, ...], rois: Tensor, roi_scale_factor: float | None = None
) -> Tensor:
    """Feature maps (B, C, H, W) and boxes (R, 5) with their image's index -> (R, C, 7, 7)."""
    layer = extractor.roi_layers[0]
    rows, columns = layer.output_size
    table = torch.cat([flatten_pixels(level) for level in levels])
    if len(rois) == 0:
        return table[:0].reshape(0, table.shape[1], rows, columns)
    level = extractor.map_roi_levels(rois, len(levels)).clamp(0, len(levels) - 1)
    if roi_scale_factor is not None:
        rois = extractor.roi_rescale(rois, roi_scale_factor)
    shapes = torch.tensor([maps.shape[2:] for maps in levels])
    sizes = shapes.prod(dim=1) * len(levels[0])
    height, width = shapes[level].unbind(dim=1)
    first_row = (sizes.cumsum(0) - sizes)[level] + rois[:, 0].long() * height * width
    scale = rois.new_tensor([roi_layer.spatial_scale for roi_layer in extractor.roi_layers])[level]
    left, top, right, bottom = (rois[:, 1:].detach() * scale[:, None] - 0.5).unbind(dim=1)
    vertical = _compute_axis_weights(top, bottom, height, rows, layer.sampling_ratio)
    horizontal = _compute_axis_weights(left, right, width, columns, layer.sampling_ratio)
    vertical = vertical._replace(
        pixel=first_row[vertical.roi] + vertical.pixel * width[vertical.roi]
    )
    pooled = _WeightedSums.apply(table, *_combine_axes(vertical, horizontal))
    return pooled.view(len(rois), rows, columns, -1).permute(0, 3, 1, 2)


class _AxisWeights(NamedTuple):
    """Along one axis: the pixels under each bin, bin after bin and RoI after RoI."""

    roi: Tensor
    pixel: Tensor
    weight: Tensor
    counts: Tensor  # (R, bins)


def _compute_axis_weights(
    start: Tensor, end: Tensor, size: Tensor, bins: int, ratio: int
) -> _AxisWeights:
    start, size = start[:, None, None], size[:, None, None]
    bin_size = (end[:, None, None] - start) / bins
    samples = torch.full_like(bin_size, ratio) if ratio > 0 else bin_size.ceil().clamp(min=0)
    sample = torch.arange(max(int(samples.max()), 1))
    sample_weight = 1 / samples.clamp(min=1)
    position = (
        start + torch.arange(bins)[:, None] * bin_size + (sample + 0.5) * bin_size * sample_weight
    )
    is_sampled = sample < samples
    weight = (is_sampled & (position >= -1) & (position <= size)) * sample_weight
    position = torch.where(is_sampled, position, position[..., :1]).clamp(min=0).minimum(size - 1)
    low = position.long()
    first = low.amin(dim=2, keepdim=True)
    fraction, offset = position - low, low - first
    dense = position.new_zeros(len(position), bins, int(offset.max()) + 2)
    dense.scatter_add_(2, offset, weight * (1 - fraction))
    dense.scatter_add_(2, offset + 1, weight * fraction)
    is_nonzero = dense != 0
    roi, bin_index, step = is_nonzero.nonzero(as_tuple=True)
    return _AxisWeights(
        roi, first[roi, bin_index, 0] + step, dense[roi, bin_index, step], is_nonzero.sum(2)
    )


def _compute_offsets(counts: Tensor) -> Tensor:
    flat = counts.flatten().int()
    return (flat.cumsum(0, dtype=torch.int32) - flat).view_as(counts)


def _combine_axes(
    vertical: _AxisWeights, horizontal: _AxisWeights
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pair each bin's rows and columns. Return table rows, weights, bin indices, bin starts."""
    counts = vertical.counts[:, :, None] * horizontal.counts[:, None, :]
    starts = _compute_offsets(counts).flatten()
    bag = torch.repeat_interleave(counts.flatten().int())

    def gather_by_bag(values: Tensor) -> Tensor:
        return values.expand_as(counts).flatten().index_select(0, bag)

    index_in_bag = torch.arange(len(bag), dtype=torch.int32) - starts.index_select(0, bag)
    column_count = gather_by_bag(horizontal.counts.int()[:, None, :])
    # Exact for such small numbers, and integer division is not vectorized.
    row_in_bag = ((index_in_bag + 0.5) / column_count).int()
    y = gather_by_bag(_compute_offsets(vertical.counts)[:, :, None]) + row_in_bag
    x = (
        gather_by_bag(_compute_offsets(horizontal.counts)[:, None, :])
        + index_in_bag
        - row_in_bag * column_count
    )
    rows = vertical.pixel.int().index_select(0, y) + horizontal.pixel.int().index_select(0, x)
    weights = vertical.weight.index_select(0, y) * horizontal.weight.index_select(0, x)
    return rows, weights, bag, starts


class _WeightedSums(torch.autograd.Function):
    """The backward pass is the same sum transposed, far faster than that of `embedding_bag`."""

    @staticmethod
    def forward(
        ctx: Any, table: Tensor, rows: Tensor, weights: Tensor, bag: Tensor, starts: Tensor
    ) -> Tensor:
        weights = weights.to(table.dtype)
        ctx.save_for_backward(rows, weights, bag)
        ctx.table_rows = len(table)
        return _sum_bags(table, rows, weights, starts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights, bag = ctx.saved_tensors
        order = rows.argsort(stable=True)
        starts = _compute_offsets(rows.bincount(minlength=ctx.table_rows))
        bag, weights = bag.index_select(0, order), weights.index_select(0, order)
        return _sum_bags(grad.contiguous(), bag, weights, starts), None, None, None, None


def _sum_bags(table: Tensor, rows: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    return F.embedding_bag(rows, table.detach(), starts, mode="sum", per_sample_weights=weights)
