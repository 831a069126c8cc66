"""RoI heads whose predictions keep the box head's features and logits."""

from typing import Any

from mmdet.models.roi_heads import BaseRoIHead, CascadeRoIHead, StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor

from ffs_mmdet.models.box_heads import BoxHeadOutput, extend_box_heads, run_box_head
from ffs_mmdet.models.box_selection import select_batch_boxes

type Pyramid = tuple[Tensor, ...]


class FeatureRoIHead(BaseRoIHead):
    """An RoI head whose `predict` adds the last box head's `features` and `logits` to proposals.

    Each detection has `logits` too, and `rois`, the index of its proposal.
    """

    def init_bbox_head(self, bbox_roi_extractor: Any, bbox_head: Any) -> None:
        super().init_bbox_head(bbox_roi_extractor, extend_box_heads(bbox_head))

    @staticmethod
    def annotate_proposals(proposals: list[InstanceData], features: Tensor, logits: Tensor) -> None:
        roi_counts = [len(image_proposals) for image_proposals in proposals]
        for image_proposals, image_features, image_logits in zip(
            proposals, features.split(roi_counts), logits.split(roi_counts), strict=True
        ):
            image_proposals.features, image_proposals.logits = image_features, image_logits


@MODELS.register_module()
class StandardFeatureRoIHead(FeatureRoIHead, StandardRoIHead):
    def pool(self, x: Pyramid, boxes: list[Tensor]) -> Tensor:
        """Return the feature maps under each image's boxes, (R, channels, 7, 7)."""
        maps = self.bbox_roi_extractor(x[: self.bbox_roi_extractor.num_inputs], bbox2roi(boxes))
        return self.shared_head(maps) if self.with_shared_head else maps

    def classify(self, maps: Tensor) -> BoxHeadOutput:
        return run_box_head(self.bbox_head, maps)

    def predict_bbox(
        self,
        x: Pyramid,
        batch_img_metas: list[dict[str, Any]],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> list[InstanceData]:
        boxes = [proposals.bboxes for proposals in rpn_results_list]
        features, logits, deltas = self.classify(self.pool(x, boxes))
        self.annotate_proposals(rpn_results_list, features, logits)
        return select_batch_boxes(
            self.bbox_head, rpn_results_list, deltas, batch_img_metas, rescale, rcnn_test_cfg
        )


@MODELS.register_module()
class CascadeFeatureRoIHead(FeatureRoIHead, CascadeRoIHead):
    """The detections' `logits` are the mean over all stages, from which the confidences come."""

    def _bbox_forward(
        self, stage: int, x: Pyramid, rois: Tensor, stage_outputs: list[BoxHeadOutput] | None = None
    ) -> dict[str, Tensor]:
        """Also return `features`, and append the box head's output to `stage_outputs`."""
        extractor = self.bbox_roi_extractor[stage]
        maps = extractor(x[: extractor.num_inputs], rois)
        output = run_box_head(self.bbox_head[stage], maps)
        if stage_outputs is not None:
            stage_outputs.append(output)
        return {
            "features": output.features,
            "cls_score": output.logits,
            "bbox_pred": output.deltas,
            "bbox_feats": maps,
        }

    def predict_bbox(
        self,
        x: Pyramid,
        batch_img_metas: list[dict[str, Any]],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> list[InstanceData]:
        outputs: list[BoxHeadOutput] = []
        # The parent passes further keyword arguments on to `_bbox_forward`.
        detections = super().predict_bbox(
            x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale, stage_outputs=outputs
        )
        if outputs:  # The parent runs no stage on a batch without proposals.
            self.annotate_proposals(rpn_results_list, outputs[-1].features, outputs[-1].logits)
        return detections
