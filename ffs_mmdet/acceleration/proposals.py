"""The RPN's proposals: a batch is decoded at once, and NMS stops when it has enough boxes."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_iou, nms

from ffs_mmdet.acceleration.box_coding import decode_boxes, is_standard_coder
from ffs_mmdet.acceleration.common import flatten_pixels, gather_rows
from ffs_mmdet.acceleration.constants import cache_constant
from ffs_mmdet.acceleration.rpn import AcceleratedRPNHead
from ffs_mmdet.utils.device import to_device_async

_ITERATIONS_PER_CHECK = 8
# The most IoUs that batched NMS holds in memory.
MAX_BOX_PAIRS = 2**27


class Candidates(NamedTuple):
    """The boxes before NMS: a concatenation of levels that are each sorted by score."""

    boxes: Tensor  # (B, N, 4)
    logits: Tensor  # (B, N)
    valid_mask: Tensor  # (B, N); False for a box that is too small
    level_sizes: list[int]


class FastProposalRPNHead(AcceleratedRPNHead):
    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "fast_proposals": self.has_standard_layers}

    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        score_factors: list[Tensor] | None = None,
        batch_img_metas: Any = None,
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[InstanceData]:
        cfg = self.test_cfg if cfg is None else cfg
        if rescale or not (with_nms and supports_fast_proposals(self, cfg)):
            return super().predict_by_feat(
                cls_scores, bbox_preds, score_factors, batch_img_metas, cfg, rescale, with_nms
            )
        image_sizes = [meta["img_shape"][1::-1] for meta in batch_img_metas]
        boxes, logits, valid_mask, level_sizes = decode_top_anchors(
            self, cls_scores, bbox_preds, to_device_async(image_sizes, cls_scores[0]), cfg
        )
        is_batched = (
            self.cuda_branches and len(level_sizes) * max(level_sizes) ** 2 <= MAX_BOX_PAIRS
        )
        suppress = (
            partial(suppress_batched, triton=self.triton_kernels)
            if is_batched
            else suppress_per_image
        )
        scores = logits.sigmoid()
        return [
            InstanceData(
                bboxes=boxes[image][keep], scores=scores[image][keep], labels=torch.zeros_like(keep)
            )
            for image, keep in enumerate(suppress(boxes, logits, valid_mask, level_sizes, cfg))
        ]


def supports_fast_proposals(head: AcceleratedRPNHead, cfg: Any) -> bool:
    return (
        head.has_standard_layers
        and is_standard_coder(head.bbox_coder)
        and cfg.nms.get("type", "nms") == "nms"
        and set(cfg.nms) <= {"type", "iou_threshold"}
    )


def decode_top_anchors(
    head: AcceleratedRPNHead,
    cls_scores: Sequence[Tensor],
    bbox_preds: Sequence[Tensor],
    image_sizes: Tensor,
    cfg: Any,
) -> Candidates:
    """Decode each level's top `nms_pre`, and clip them to `image_sizes` (B, 2): width, height."""
    image_count, levels = len(image_sizes), []
    anchor_counts = [scores[0].numel() for scores in cls_scores]
    for level, anchors in enumerate(head.get_all_anchors(cls_scores).split(anchor_counts)):
        logits = flatten_pixels(cls_scores[level].detach()).reshape(image_count, -1)
        top_count = cfg.nms_pre if 0 < cfg.get("nms_pre", -1) < len(anchors) else len(anchors)
        logits, indices = logits.topk(top_count, dim=1)
        deltas = flatten_pixels(bbox_preds[level].detach()).reshape(image_count, -1, 4)
        levels.append((logits, anchors[indices], gather_rows(deltas, indices)))
    level_sizes = [logits.shape[1] for logits, _, _ in levels]
    logits, anchors, deltas = (torch.cat(parts, dim=1) for parts in zip(*levels, strict=True))
    boxes = decode_boxes(head.bbox_coder, anchors, deltas)
    boxes = boxes.clamp(min=0).minimum(image_sizes.repeat(1, 2)[:, None])
    valid_mask = (boxes[..., 2:] - boxes[..., :2] > cfg.get("min_bbox_size", -1)).all(dim=2)
    return Candidates(boxes, logits, valid_mask, level_sizes)


def suppress_per_image(
    boxes: Tensor, logits: Tensor, valid_mask: Tensor, level_sizes: list[int], cfg: Any
) -> list[Tensor]:
    """NMS within each level: the indices of each image's top `max_per_img` kept boxes.

    `boxes` is (B, N, 4), the concatenation of levels that are each sorted by score.
    """
    levels = torch.repeat_interleave(to_device_async(level_sizes, boxes))
    kept = []
    for image, order in enumerate(logits.argsort(dim=1, descending=True, stable=True)):
        ranked = order[valid_mask[image][order]]
        kept.append(
            ranked[_keep_top_boxes(boxes[image][ranked], levels[ranked], len(level_sizes), cfg)]
        )
    return kept


def _keep_top_boxes(boxes: Tensor, levels: Tensor, level_count: int, cfg: Any) -> Tensor:
    """Run NMS on a growing prefix of the sorted boxes; later boxes cannot suppress earlier ones."""
    max_count = cfg.max_per_img
    prefix_length = 2 * max_count
    while True:
        kept_by_level = []
        for level in range(level_count):
            (indices,) = torch.where(levels[:prefix_length] == level)
            if len(indices):
                rank_scores = -indices.to(boxes.dtype)
                kept_by_level.append(
                    indices[nms(boxes[indices], rank_scores, cfg.nms.iou_threshold)]
                )
        keep = torch.cat(kept_by_level).sort().values if kept_by_level else levels[:0]
        if len(keep) >= max_count or prefix_length >= len(boxes):
            return keep[:max_count]
        prefix_length = int(1.5 * prefix_length * max_count / max(len(keep), 1))


def suppress_batched(
    boxes: Tensor,
    logits: Tensor,
    valid_mask: Tensor,
    level_sizes: list[int],
    cfg: Any,
    triton: bool = False,
) -> list[Tensor]:
    """`suppress_per_image` for a GPU."""
    candidates = Candidates(boxes, logits, valid_mask, level_sizes)
    indices, keep_mask = suppress_padded(candidates, cfg, triton=triton)
    counts = keep_mask.sum(dim=1).tolist()
    return [image_indices[:count] for image_indices, count in zip(indices, counts, strict=True)]


def suppress_padded(
    candidates: Candidates, cfg: Any, iterations: int | None = None, *, triton: bool = False
) -> tuple[Tensor, Tensor]:
    """Return the indices of `suppress_per_image`, padded to one length, and their validity mask.

    Greedy NMS keeps a box if and only if no kept box with a higher score overlaps it. Without
    `triton`, that is solved by fixed-point iteration.

    Args:
        iterations: by default until convergence, which synchronizes with the device. An even
            number keeps all that NMS keeps, and can keep more in longer chains of overlaps.
    """
    boxes, logits, valid_mask, level_sizes = candidates
    rows = _compute_level_rows(tuple(level_sizes), boxes.device)
    groups = (boxes[:, rows].flatten(0, 1), (valid_mask[:, rows] & (rows >= 0)).flatten(0, 1))
    if triton:
        from ffs_mmdet.acceleration.gpu_operators import suppress_sorted_boxes

        keep_mask = suppress_sorted_boxes(*groups, cfg.nms.iou_threshold)
    else:
        chunks = (values.split(MAX_BOX_PAIRS // max(level_sizes) ** 2) for values in groups)
        iterate = partial(_iterate_nms, iou_threshold=cfg.nms.iou_threshold, iterations=iterations)
        keep_mask = torch.cat(list(map(iterate, *chunks, strict=True)))
    keep_mask = keep_mask.unflatten(0, (len(boxes), -1))
    keep_mask = torch.cat(
        [keep_mask[:, level, :size] for level, size in enumerate(level_sizes)], dim=1
    )
    order = logits.where(keep_mask, -torch.inf).argsort(dim=1, descending=True, stable=True)
    return order[:, : cfg.max_per_img], keep_mask.gather(1, order[:, : cfg.max_per_img])


@cache_constant(maxsize=256)
def _compute_level_rows(level_sizes: tuple[int, ...], device: torch.device) -> Tensor:
    """Return each level's indices in the concatenation of all levels, padded with -1."""
    rows = torch.arange(sum(level_sizes), device=device).split(level_sizes)
    return pad_sequence(list(rows), batch_first=True, padding_value=-1)


def _iterate_nms(
    boxes: Tensor, valid_mask: Tensor, iou_threshold: float, iterations: int | None
) -> Tensor:
    """Return the keep mask of sorted `boxes` (groups, N, 4)."""
    overlaps = (box_iou(boxes, boxes) > iou_threshold).triu(1).half()
    is_kept = was_kept = is_valid = valid_mask[:, None].half()
    while True:
        for _ in range(iterations or _ITERATIONS_PER_CHECK):
            was_kept, is_kept = is_kept, is_valid.baddbmm(is_kept, overlaps, alpha=-1).relu()
        if iterations or torch.equal(is_kept, was_kept):
            return is_kept[:, 0] > 0
