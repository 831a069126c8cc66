"""`MaxIoUAssigner` and `RandomSampler` for a whole batch, without host-device synchronization."""

from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from torch import Tensor
from torchvision.ops import box_iou


class PaddedSamples(NamedTuple):
    """Tensors of shape (B, sampler.num). An image's foreground comes first, then its background."""

    prior_indices: Tensor
    gt_indices: Tensor  # the ground-truth box of a foreground prior
    foreground: Tensor
    valid: Tensor  # False for padding


def supports_batch_sampling(assigner: Any, sampler: Any) -> bool:
    """Whether `sample_priors` implements all settings of `assigner` and `sampler`."""
    return (
        type(assigner) is MaxIoUAssigner
        and type(sampler) is RandomSampler
        and isinstance(assigner.neg_iou_thr, float)
        and assigner.gt_max_assign_all
        and assigner.perm_repeat_gt_cfg is None
        and max(assigner.ignore_iof_thr, sampler.neg_pos_ub) < 0
    )


def assign_priors(assigner: Any, overlaps: Tensor) -> Tensor:
    """Map IoUs (B, G, P) to 0 for background, -1 for ignored, or a 1-based ground-truth index."""
    max_prior_iou, nearest = overlaps.max(dim=1)
    assigned = torch.where(max_prior_iou >= assigner.pos_iou_thr, nearest + 1, -1)
    assigned.masked_fill_((max_prior_iou < assigner.neg_iou_thr) & (assigned < 0), 0)
    if not assigner.match_low_quality:
        return assigned
    max_gt_iou = overlaps.amax(dim=2, keepdim=True)
    gt_numbers = torch.arange(1, overlaps.shape[1] + 1, device=max_gt_iou.device, dtype=torch.int32)
    low_quality_match = (
        ((overlaps == max_gt_iou) & (max_gt_iou >= assigner.min_pos_iou)) * gt_numbers[:, None]
    ).amax(dim=1)
    return torch.where(low_quality_match > 0, low_quality_match, assigned)


def sample_priors(
    assigner: Any,
    sampler: Any,
    priors: Tensor,
    prior_mask: Tensor,
    gt_boxes: Tensor,
    gt_mask: Tensor,
) -> PaddedSamples:
    """`priors` (B, P, 4) and `gt_boxes` (B, G, 4), each with its validity mask."""
    overlaps = box_iou(gt_boxes, priors).masked_fill_(
        ~(gt_mask[..., None] & prior_mask[:, None]), -1
    )
    assigned = assign_priors(assigner, overlaps).masked_fill_(~prior_mask, -1)
    sample_count = min(sampler.num, priors.shape[1])
    random_keys = torch.rand(assigned.shape, device=priors.device)
    max_positives = min(int(sampler.num * sampler.pos_fraction), sample_count)
    positive_keys, foreground = random_keys.masked_fill(assigned <= 0, -3).topk(
        max_positives, dim=1
    )
    ranks, prior_indices = (
        random_keys.masked_fill(assigned != 0, -3)
        .scatter_reduce(1, foreground, positive_keys + 2, "amax")
        .topk(sample_count, dim=1)
    )
    gt_indices = assigned.gather(1, prior_indices) - 1
    return PaddedSamples(prior_indices, gt_indices.clamp(min=0), ranks >= 2, ranks >= 0)
