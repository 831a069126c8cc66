"""`OutlierAwareRoIHead` with a localization quality, which ranks the unknown boxes."""

import itertools
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou, clip_boxes_to_image, nms

from ffs_mmdet.models.box_selection import select_batch_boxes
from ffs_mmdet.models.dinov2.background_memory import BackgroundMemory
from ffs_mmdet.models.dinov2.box_head import QualityBoxOutput
from ffs_mmdet.models.dinov2.neck import FeatureMaps
from ffs_mmdet.models.regularization import Inliers
from ffs_mmdet.models.roi_head import OutlierAwareRoIHead
from ffs_mmdet.models.step import get_current_iteration

# An RoI with this IoU is an inlier for the synthesizer, and one with that trains box and quality.
_MIN_FOREGROUND_IOU, _MIN_LOCALIZATION_IOU = 0.5, 0.3
# Between these IoUs of the corrected box, its class's target probability rises from 0 to 1.
_TARGET_IOU_RANGE = (0.35, 0.8)
# The standard deviation of a jittered side, relative to the box's size.
_JITTER = 0.15
# The objectness is a weighted geometric mean of both stages' qualities, times a weak prior and
# the box's novelty.
_ROI_QUALITY_EXPONENT, _FOREGROUND_EXPONENT = 0.75, 0.075
_MEMORIZED_PER_IMAGE = 6
_LIKELY_CONFIDENCE = 0.5


@MODELS.register_module()
class QualityRoIHead(OutlierAwareRoIHead):
    """Its softmax is trained on soft targets, so a confidence also says how well a box fits.

    `train_cfg` has `jittered_count`, the number of perturbed true boxes per image. `test_cfg` has
    MMDetection's keys, and `proposal_iou_threshold` for the NMS among unknown boxes.

    Args:
        memory_capacity: the number of boxes in the `BackgroundMemory`.
    """

    def __init__(self, *, memory_capacity: int = 4096, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.background = BackgroundMemory(self.bbox_head.token_dim, memory_capacity)

    def init_assigner_sampler(self) -> None:
        """Every proposal is used, with the object of its highest IoU."""

    def loss(
        self, x: Any, rpn_results_list: list[InstanceData], batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        pairs = zip(rpn_results_list, batch_data_samples, strict=True)
        images = [self._match_rois(rois.bboxes, sample.gt_instances) for rois, sample in pairs]
        output = self._run_box_head(x, [image.bboxes for image in images])
        rois = InstanceData.cat(images)
        boxes = self.bbox_head.bbox_coder.decode(rois.bboxes, output.deltas)
        iou = bbox_overlaps(boxes.detach(), rois.targets, is_aligned=True)
        is_near = rois.iou >= _MIN_LOCALIZATION_IOU
        near_count = is_near.sum().clamp(min=1)
        box_losses = 1 - bbox_overlaps(boxes, rois.targets, "giou", is_aligned=True)
        quality_losses = functional.binary_cross_entropy_with_logits(
            output.quality_logits, iou, reduction="none"
        )
        low, high = _TARGET_IOU_RANGE
        probability = ((iou - low) / (high - low)).clamp(0, 1)
        log_probabilities = output.logits.log_softmax(dim=1)
        class_terms = probability * log_probabilities.gather(1, rois.labels[:, None])[:, 0]
        losses = {
            "loss_cls": -2 * (class_terms + (1 - probability) * log_probabilities[:, -1]).mean(),
            "loss_bbox": 2 * (box_losses * is_near).sum() / near_count,
            "loss_quality": (quality_losses * is_near).sum() / near_count,
        }
        unlabeled_logits = output.quality_logits.detach().masked_fill(is_near, -torch.inf)
        rows = unlabeled_logits.topk(min(_MEMORIZED_PER_IMAGE * len(images), len(rois))).indices
        self.background.add_tokens(output.tokens[rows] * ~is_near[rows, None])
        is_inlier = rois.iou >= _MIN_FOREGROUND_IOU
        counts = [int(mask.sum()) for mask in is_inlier.split(list(map(len, images)))]
        features, logits = output.features[is_inlier], output.logits[is_inlier]
        inliers = Inliers(features, logits, rois.labels[is_inlier], counts)
        return losses | self.regularise(inliers, get_current_iteration())

    def predict_bbox(
        self,
        x: Any,
        batch_img_metas: list[dict[str, Any]],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Also replace each entry of `rpn_results_list` by its corrected and rescored proposals."""
        output = self._run_box_head(x, [proposals.bboxes for proposals in rpn_results_list])
        rois = self._refine_proposals(InstanceData.cat(rpn_results_list), output)
        ends = itertools.accumulate(map(len, rpn_results_list), initial=0)
        rpn_results_list[:] = [
            self._rank_proposals(rois[start:end], meta["img_shape"])
            for (start, end), meta in zip(itertools.pairwise(ends), batch_img_metas, strict=True)
        ]
        detections = select_batch_boxes(
            self.bbox_head, rpn_results_list, None, batch_img_metas, rescale, rcnn_test_cfg
        )
        # With one proposal per object, a crowd of known objects would displace unknown ones.
        counts = torch.stack([(boxes.scores >= _LIKELY_CONFIDENCE).sum() for boxes in detections])
        for proposals, known_count in zip(rpn_results_list, counts.tolist(), strict=True):
            proposals.set_metainfo({"known_count": known_count})
        return detections

    def _run_box_head(self, maps: FeatureMaps, boxes: list[Tensor]) -> QualityBoxOutput:
        return self.bbox_head(self.bbox_roi_extractor(maps, boxes))

    def _match_rois(self, proposals: Tensor, objects: InstanceData) -> InstanceData:
        """Add jittered true boxes, and give each RoI its `targets`, `labels` and `iou`."""
        # With this empty box of the background class, an image needs no object.
        boxes = functional.pad(objects.bboxes, (0, 0, 0, 1))
        labels = functional.pad(objects.labels, (0, 1), value=self.bbox_head.num_classes)
        if len(objects):
            order = torch.randperm(len(objects), device=boxes.device)
            count = max(self.train_cfg.jittered_count, len(objects))
            originals = boxes[order[torch.arange(count, device=boxes.device) % len(objects)]]
            sizes = (originals[:, 2:] - originals[:, :2]).repeat(1, 2)
            noise = (_JITTER * torch.randn_like(originals)).clamp(-0.4, 0.4)
            proposals = torch.cat([proposals, originals + sizes * noise])
        iou, indices = box_iou(proposals, boxes).nan_to_num().max(dim=1)
        return InstanceData(
            bboxes=proposals, targets=boxes[indices], labels=labels[indices], iou=iou
        )

    def _refine_proposals(self, proposals: InstanceData, output: QualityBoxOutput) -> InstanceData:
        """Correct the boxes, and compute their objectness as `qualities`."""
        objectness = (
            output.quality_logits.sigmoid() ** _ROI_QUALITY_EXPONENT
            * proposals.qualities ** (1 - _ROI_QUALITY_EXPONENT)
            * proposals.foreground**_FOREGROUND_EXPONENT
            * self.background.compute_novelty(output.tokens)
        )
        # This background logit multiplies each class's probability by the quality.
        excess = output.logits.logsumexp(dim=1) - output.quality_logits
        background = torch.logaddexp(output.logits[:, -1], excess)
        return InstanceData(
            bboxes=self.bbox_head.bbox_coder.decode(proposals.bboxes, output.deltas),
            qualities=objectness,
            features=output.features,
            logits=torch.cat([output.logits[:, :-1], background[:, None]], dim=1),
        )

    def _rank_proposals(self, rois: InstanceData, shape: tuple[int, int]) -> InstanceData:
        """Clip one image's boxes, and sort one proposal per object before all others."""
        rois.bboxes, objectness = clip_boxes_to_image(rois.bboxes, shape), rois.qualities
        kept_rows = nms(rois.bboxes, objectness, self.test_cfg.proposal_iou_threshold)
        rois.scores = torch.zeros_like(objectness).index_copy(0, kept_rows, objectness[kept_rows])
        return rois[rois.scores.argsort(descending=True, stable=True)]
