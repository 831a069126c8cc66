"""The RPN's loss, computed at the sampled anchors alone. Subclasses provide the sampler.

Only 256 anchors per image have a loss, so only their pixels need a backward pass.
A is the number of sampled anchors in the batch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.task_modules import AnchorGenerator
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.acceleration.common import AcceleratedModule, flatten_pixels, gather_rows
from ffs_mmdet.acceleration.constants import cache_constant, get_constant
from ffs_mmdet.models.feature_heads import Pyramid
from ffs_mmdet.models.subclasses import inherits_methods

# The row and the column offsets of a 3x3 kernel.
_TAPS = ((-1, -1, -1, 0, 0, 0, 1, 1, 1), (-1, 0, 1) * 3)
_GRID_METHODS = ("grid_priors", "single_level_grid_priors")


class AnchorTargets(NamedTuple):
    image_indices: Tensor  # (A,)
    anchor_indices: Tensor  # (A,), into the anchors of all levels
    labels: Tensor  # (A,) class indices, in which 1 is background, or (A, 1) objectness
    deltas: Tensor  # (P, 4), for the first P <= A anchors
    normalizer: Tensor | int
    label_weights: Tensor | None = None  # (A, 1)
    delta_mask: Tensor | None = None  # (P, 1); where it is False, `deltas` are 0


type AnchorSampler = Callable[[Pyramid, Tensor, SampleList], AnchorTargets]


class AcceleratedRPNHead(AcceleratedModule, RPNHead):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        generator = self.prior_generator
        self._has_anchor_grid = inherits_methods(type(generator), AnchorGenerator, *_GRID_METHODS)
        if self._has_anchor_grid:
            # Plain numbers, which `torch.compile` accepts as a cached function's arguments.
            self._strides = tuple(map(tuple, generator.strides))
            self._base_anchors = tuple(tuple(x.flatten().tolist()) for x in generator.base_anchors)

    @property
    def has_standard_layers(self) -> bool:
        """Whether the head is one 3x3 convolution with sigmoid objectness and encoded deltas."""
        is_standard = self.num_convs == 1 and self.use_sigmoid_cls and not self.reg_decoded_bbox
        return is_standard and self._has_anchor_grid

    def get_all_anchors(self, levels: Sequence[Tensor]) -> Tensor:
        """Return the anchors of all levels, (N, 4)."""
        return self.get_anchor_table(levels)[:, :4]

    def get_anchor_table(self, levels: Sequence[Tensor]) -> Tensor:
        """Return per anchor its box, and the x and y of its feature's first pixel: (N, 6)."""
        shapes = tuple((level.shape[2], level.shape[3]) for level in levels)
        return _generate_anchor_table(self._base_anchors, self._strides, shapes, levels[0].device)


class SampledLossRPNHead(AcceleratedRPNHead):
    @property
    def supports_sampled_loss(self) -> bool:
        has_sampler = bool(self.train_cfg and self.train_cfg.get("sampler"))
        return self.has_standard_layers and has_sampler and self.train_cfg.pos_weight <= 0

    def get_anchor_sampler(self) -> AnchorSampler | None:
        """None selects MMDetection's dense loss."""
        return None

    def loss_and_predict(
        self, x: Pyramid, batch_data_samples: SampleList, proposal_cfg: Any = None
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        sample_anchors = self.get_anchor_sampler()
        if sample_anchors is None:
            return super().loss_and_predict(x, batch_data_samples, proposal_cfg)
        metas = [sample.metainfo for sample in batch_data_samples]
        with torch.no_grad():
            proposals = self.predict_by_feat(*self(x), batch_img_metas=metas, cfg=proposal_cfg)
        targets = sample_anchors(x, self.get_all_anchors(x), batch_data_samples)
        return self.compute_sampled_losses(x, targets), proposals

    def compute_sampled_losses(self, x: Pyramid, targets: AnchorTargets) -> dict[str, Tensor]:
        logits, deltas = self._forward_anchors(x, targets.image_indices, targets.anchor_indices)
        deltas, normalizer = deltas[: len(targets.deltas)], targets.normalizer
        if targets.delta_mask is not None:
            # Given weights, MMDetection's losses would read them back from the device.
            deltas = deltas * targets.delta_mask
        return {
            "loss_rpn_cls": self.loss_cls(
                logits, targets.labels, targets.label_weights, avg_factor=normalizer
            ),
            "loss_rpn_bbox": self.loss_bbox(deltas, targets.deltas, avg_factor=normalizer),
        }

    def _forward_anchors(
        self, x: Pyramid, image_indices: Tensor, anchor_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the objectness (A, 1) and the deltas (A, 4) of single anchors."""
        patches = _gather_patches(x, image_indices, anchor_indices // self.num_base_priors)
        weight = self.rpn_conv.weight.permute(0, 2, 3, 1).flatten(1)
        hidden = F.linear(patches, weight.to(patches.dtype), self.rpn_conv.bias.to(patches.dtype))
        hidden = hidden.relu().to(weight.dtype)
        logits = F.linear(hidden, self.rpn_cls.weight.flatten(1), self.rpn_cls.bias)
        deltas = F.linear(hidden, self.rpn_reg.weight.flatten(1), self.rpn_reg.bias)
        deltas = deltas.unflatten(1, (-1, 4))
        base_indices = (anchor_indices % self.num_base_priors)[:, None]
        return logits.gather(1, base_indices), gather_rows(deltas, base_indices)[:, 0]


@cache_constant(maxsize=32)
def _generate_anchor_table(
    base_anchors: tuple[tuple[float, ...], ...],
    strides: tuple[tuple[int, int], ...],
    shapes: tuple[tuple[int, int], ...],
    device: torch.device,
) -> Tensor:
    levels = []
    for corners, stride, (height, width) in zip(base_anchors, strides, shapes, strict=True):
        pixels = torch.cartesian_prod(*(torch.arange(n, device=device) for n in (height, width)))
        origins = pixels.flip(1) * get_constant(stride, device)
        offsets = F.pad(get_constant(corners, device).view(-1, 4), (0, 2))
        levels.append((origins.repeat(1, 3)[:, None] + offsets).flatten(0, 1))
    return torch.cat(levels)


def _gather_patches(x: Pyramid, image_indices: Tensor, pixel_indices: Tensor) -> Tensor:
    """Return the zero-padded 3x3 patches (A, 9 * C) around pixels numbered across all levels."""
    device, shapes = pixel_indices.device, [(level.shape[2], level.shape[3]) for level in x]
    starts = tuple(sum(h * w for h, w in shapes[:index]) for index in range(len(shapes)))
    level_indices = torch.bucketize(pixel_indices, get_constant(starts[1:], device), right=True)
    table = tuple((start, h, w, h * w) for start, (h, w) in zip(starts, shapes, strict=True))
    start, height, width, area = get_constant(table, device)[level_indices].split(1, dim=1)
    offsets = pixel_indices[:, None] - start
    row_taps, column_taps = get_constant(_TAPS, device)
    rows, columns = offsets // width + row_taps, offsets % width + column_taps
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    indices = image_indices[:, None] * area + rows * width + columns
    tap_levels = torch.where(is_inside, level_indices[:, None], -1)
    level_masks = [tap_levels == index for index in range(len(x))]
    pixels_by_level = [
        _SelectPixels.apply(level, (indices * mask).flatten()) * mask.reshape(-1, 1)
        for level, mask in zip(x, level_masks, strict=True)
    ]
    return sum(pixels_by_level[1:], pixels_by_level[0]).unflatten(0, indices.shape).flatten(1)


class _SelectPixels(torch.autograd.Function):
    """Selects pixels. The gradient is not a view, so autograd accumulates into it in place."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, index: Tensor) -> Tensor:
        ctx.shape = features.shape
        ctx.save_for_backward(index)
        return flatten_pixels(features).index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        layout = {"dtype": grad.dtype, "device": grad.device, "memory_format": torch.channels_last}
        dense_grad = torch.empty(ctx.shape, **layout).zero_()  # type: ignore[call-overload]
        flatten_pixels(dense_grad).index_add_(0, ctx.saved_tensors[0], grad)
        return dense_grad, None
