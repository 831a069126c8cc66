"""The losses of an `OutlierAwareRoIHead` on a fixed number of RoIs per image, with masks."""

from typing import Any, NamedTuple

import torch
from mmcv.ops import RoIAlign
from mmdet.models.losses import CrossEntropyLoss
from mmdet.models.roi_heads import BBoxHead, SingleRoIExtractor
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from ffs_mmdet.acceleration.box_coding import encode_boxes
from ffs_mmdet.acceleration.common import gather_rows
from ffs_mmdet.acceleration.padded_targets import PaddedTargets
from ffs_mmdet.acceleration.precision import Float32
from ffs_mmdet.acceleration.sampling import sample_priors, supports_batch_sampling
from ffs_mmdet.acceleration.whole_batch import supports_padded_boxes
from ffs_mmdet.models.box_heads import FeatureBoxHead
from ffs_mmdet.models.feature_heads import Pyramid
from ffs_mmdet.models.roi_head import OutlierAwareRoIHead
from ffs_mmdet.models.subclasses import inherits_methods

_BOX_LOSS_METHODS = ("loss", "loss_and_target", "get_targets", "_get_targets_single")
_FLOAT32_EXTRACTOR = (Float32, SingleRoIExtractor)
# RoIAlign reads no pixel for an empty box at this coordinate, and returns zeros.
_OUTSIDE_COORDINATE = -1e4


class PaddedInliers(NamedTuple):
    """N is the most foreground RoIs that an image can have."""

    features: Tensor  # (B, N, D); 0 for padding
    logits: Tensor  # (B, N, K + 1)
    labels: Tensor  # (B, N)
    mask: Tensor  # (B, N); False for padding


def supports_padded_pooling(head: Any) -> bool:
    """Whether `pool_boxes` and the box head are all that the RoI head runs."""
    extractor = head.bbox_roi_extractor
    return (
        not (head.with_mask or head.with_shared_head)
        and (
            type(extractor) is SingleRoIExtractor or type(extractor).__bases__ == _FLOAT32_EXTRACTOR
        )
        and all(
            type(layer) is RoIAlign and layer.pool_mode == "avg" for layer in extractor.roi_layers
        )
        and isinstance(head.bbox_head, FeatureBoxHead)
        and head.bbox_head.with_reg
    )


def supports_padded_rois(head: Any) -> bool:
    """Whether `compute_roi_losses` implements all settings of the RoI head."""
    if type(head) is not OutlierAwareRoIHead or not supports_padded_pooling(head):
        return False
    box_head = head.bbox_head
    return (
        supports_batch_sampling(head.bbox_assigner, head.bbox_sampler)
        and head.train_cfg.pos_weight <= 0
        and inherits_methods(type(box_head), BBoxHead, *_BOX_LOSS_METHODS)
        and not box_head.reg_decoded_bbox
        and supports_padded_boxes(box_head)
        and type(box_head.loss_cls) is CrossEntropyLoss
        and not (box_head.loss_cls.use_sigmoid or box_head.loss_cls.class_weight)
        # Its statistics would include the padding.
        and not any(isinstance(layer, _BatchNorm) for layer in box_head.modules())
    )


def compute_roi_losses(
    head: Any,
    x: Pyramid,
    proposals: Tensor,
    proposal_mask: Tensor,
    targets: PaddedTargets,
    triton: bool,
) -> tuple[dict[str, Tensor], PaddedInliers]:
    """Sample among `proposals` (B, P, 4), and return the box head's losses."""
    box_head, sampler = head.bbox_head, head.bbox_sampler
    if sampler.add_gt_as_proposals:
        proposals = torch.cat([targets.boxes, proposals], dim=1)
        proposal_mask = torch.cat([targets.mask, proposal_mask], dim=1)
    sampled = sample_priors(
        head.bbox_assigner, sampler, proposals, proposal_mask, targets.boxes, targets.mask
    )
    boxes = gather_rows(proposals, sampled.prior_indices)
    outputs = head.classify(pool_boxes(head.bbox_roi_extractor, x, boxes, triton))
    features, logits, deltas = (rows.unflatten(0, boxes.shape[:2]) for rows in outputs)
    object_labels = targets.labels.gather(1, sampled.gt_indices)
    labels = object_labels.where(sampled.foreground, box_head.num_classes)
    if not box_head.reg_class_agnostic:
        deltas = gather_rows(deltas.flatten(0, 1).unflatten(1, (-1, 4)), object_labels.view(-1, 1))
    is_foreground = sampled.foreground[..., None]
    target_boxes = gather_rows(targets.boxes, sampled.gt_indices)
    roi_count = sampled.valid.sum().clamp(min=1)
    losses = {
        "loss_cls": box_head.loss_cls(
            logits.flatten(0, 1), labels.flatten(), sampled.valid.flatten(), avg_factor=roi_count
        ),
        "acc": 100 * ((logits.argmax(dim=2) == labels) & sampled.valid).sum() / roi_count,
        "loss_bbox": box_head.loss_bbox(
            deltas.view_as(boxes) * is_foreground,
            encode_boxes(box_head.bbox_coder, boxes, target_boxes, is_foreground),
            avg_factor=roi_count,
        ),
    }
    # An image's foreground comes first.
    rows = slice(int(sampler.num * sampler.pos_fraction))
    features = features[:, rows] * is_foreground[:, rows]
    return losses, PaddedInliers(
        features, logits[:, rows], object_labels[:, rows], sampled.foreground[:, rows]
    )


def pool_boxes(extractor: Any, x: Pyramid, boxes: Tensor, triton: bool) -> Tensor:
    """(B, R, 4) -> (B * R, C, 7, 7)."""
    image_indices = torch.arange(len(boxes), device=boxes.device).repeat_interleave(boxes.shape[1])
    rois = torch.cat([image_indices[:, None], boxes.flatten(0, 1)], dim=1)
    levels = extractor.map_roi_levels(rois, extractor.num_inputs)[:, None]
    if triton and (layer := extractor.roi_layers[0]).aligned:
        from ffs_mmdet.acceleration.gpu_operators import align_rois

        scales = [1 / stride for stride in extractor.featmap_strides]
        return align_rois(
            x[: len(scales)], boxes, levels, layer.output_size, scales, layer.sampling_ratio
        )
    # Each level gets all rows, with the other levels' emptied.
    empty_rois = F.pad(rois[:, :1], (0, 4), value=_OUTSIDE_COORDINATE)
    maps = [
        torch.ops.torchvision.roi_align(
            x[level].float(),
            rois.where(levels == level, empty_rois),
            layer.spatial_scale,
            *layer.output_size,
            layer.sampling_ratio,
            layer.aligned,
        )
        for level, layer in enumerate(extractor.roi_layers)
    ]
    return sum(maps[1:], maps[0])
