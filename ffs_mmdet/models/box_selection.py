"""From scored proposals to detections, which keep their logits."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmcv.ops import batched_nms
from mmengine.structures import InstanceData
from torch import Tensor
from torchvision import ops

from ffs_mmdet.utils.device import to_device_async


def select_boxes(
    box_head: Any,
    roi: Tensor,
    cls_score: Tensor,
    bbox_pred: Tensor | None,
    img_meta: dict[str, Any],
    rescale: bool,
    rcnn_test_cfg: Any,
) -> InstanceData:
    """`select_batch_boxes` for one image, with the arguments of `_predict_by_feat_single`."""
    proposals = [InstanceData(bboxes=roi[:, -4:], logits=cls_score)]
    return select_batch_boxes(box_head, proposals, bbox_pred, [img_meta], rescale, rcnn_test_cfg)[0]


def select_batch_boxes(
    box_head: Any,
    proposals: Sequence[InstanceData],
    deltas: Tensor | None,
    metas: Sequence[Mapping[str, Any]],
    rescale: bool,
    config: Any,
) -> list[InstanceData]:
    """Decode the (proposal, class) pairs above the score threshold and suppress duplicates.

    With plain NMS, a batch takes as many host-device synchronizations as one image.

    Args:
        proposals: each image's `bboxes` and `logits`.
        deltas: of all proposals, concatenated. None keeps their boxes.

    Returns:
        Each image's detections, most confident first, with `logits`, and `rois`, the indices of
        their proposals.
    """
    logits = torch.cat([rois.logits for rois in proposals])
    probabilities = (
        box_head.loss_cls.get_activation(logits)
        if box_head.custom_cls_channels
        else logits.softmax(1)
    )
    rows, labels = torch.where(probabilities[:, :-1] > config.score_thr)
    offsets = to_device_async([0, *itertools.accumulate(map(len, proposals))], rows)
    images = torch.bucketize(rows, offsets[1:], right=True)
    boxes = torch.cat([rois.bboxes for rois in proposals])[rows]
    if deltas is not None:
        columns = torch.zeros_like(labels) if box_head.reg_class_agnostic else labels
        deltas = deltas.unflatten(1, (deltas.shape[1] // 4, 4))[rows, columns]
        boxes = box_head.bbox_coder.decode(boxes, deltas)
        if getattr(box_head.bbox_coder, "clip_border", True):
            limits = to_device_async([meta["img_shape"][1::-1] * 2 for meta in metas], boxes)
            boxes = boxes.clamp(min=0).minimum(limits[images])
    scores = probabilities[rows, labels]
    keep, scores = _suppress_duplicates(boxes, scores, labels, images, config.nms)
    keep = keep[images[keep].argsort(stable=True)]
    is_valid = (boxes[keep, 2:] > boxes[keep, :2]).all(dim=1)
    if config.max_per_img > 0:
        first_indices = torch.searchsorted(images[keep], images[keep])
        is_valid &= torch.arange(len(keep), device=keep.device) - first_indices < config.max_per_img
    keep = keep[is_valid]
    rows, labels, images, boxes = rows[keep], labels[keep], images[keep], boxes[keep]
    if rescale:
        scales = to_device_async([tuple(meta["scale_factor"]) * 2 for meta in metas], boxes)
        boxes = boxes / scales.to(boxes.dtype)[images]
    detections = InstanceData(
        bboxes=boxes,
        scores=scores[keep],
        labels=labels,
        logits=logits[rows],
        rois=rows - offsets[images],
    )
    ends = torch.searchsorted(images, torch.arange(len(metas) + 1, device=images.device)).tolist()
    return [detections[start:end] for start, end in itertools.pairwise(ends)]


def _suppress_duplicates(
    boxes: Tensor, scores: Tensor, labels: Tensor, images: Tensor, config: Mapping[str, Any]
) -> tuple[Tensor, Tensor]:
    """Return the kept rows, each image's by descending score, and all scores after NMS."""
    if len(boxes) == 0:
        return labels, scores
    if config.get("type", "nms") == "nms" and set(config) <= {"type", "iou_threshold"}:
        # Each group gets a coordinate offset, which would round float32 boxes.
        groups = images * (labels.max() + 1) + labels
        keep = ops.batched_nms(boxes.double(), scores.double(), groups, config["iou_threshold"])
        return keep, scores
    kept_rows = []
    for image in images.unique():
        (rows,) = torch.where(images == image)
        output, keep = batched_nms(boxes[rows], scores[rows], labels[rows], config)
        kept_rows.append(rows[keep])
        scores = scores.index_put((rows[keep],), output[:, -1])
    return torch.cat(kept_rows), scores
