"""The RoI head that every method shares."""

from collections.abc import Mapping
from typing import Any

from mmdet.models.task_modules import SamplingResult
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor

from ffs_mmdet.models.box_heads import check_reports_logits
from ffs_mmdet.models.feature_heads import CascadeFeatureRoIHead, Pyramid, StandardFeatureRoIHead
from ffs_mmdet.models.regularization import OutlierRegularization, select_foreground
from ffs_mmdet.models.step import get_current_iteration
from ffs_mmdet.utils.errors import InputError


@MODELS.register_module()
class OutlierAwareRoIHead(OutlierRegularization, StandardFeatureRoIHead):
    """A standard RoI head with the arguments of `OutlierRegularization`. It reports raw logits.

    With `num_stages` it builds an `OutlierAwareCascadeRoIHead`, so one config snippet serves both.
    """

    def __new__(cls, **arguments: Any) -> Any:
        if "num_stages" in arguments:
            return OutlierAwareCascadeRoIHead(**arguments)
        return super().__new__(cls)

    def sample_rois(
        self, x: Pyramid, proposals: list[InstanceData], samples: SampleList
    ) -> list[SamplingResult]:
        ground_truth, ignored, _ = unpack_gt_instances(samples)
        sampled = []
        for image, boxes in enumerate(proposals):
            priors = InstanceData(priors=boxes.bboxes)
            assigned = self.bbox_assigner.assign(priors, ground_truth[image], ignored[image])
            feats = [level[image][None] for level in x]
            sampled.append(
                self.bbox_sampler.sample(assigned, priors, ground_truth[image], feats=feats)
            )
        return sampled

    def loss(
        self, x: Pyramid, rpn_results_list: list[InstanceData], batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        sampled = self.sample_rois(x, rpn_results_list, batch_data_samples)
        return self.compute_roi_losses(x, sampled, batch_data_samples)[0]

    def compute_roi_losses(
        self, x: Pyramid, sampled: list[SamplingResult], samples: SampleList
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the losses on sampled RoIs, and those RoIs' features (R, D)."""
        boxes = [image.priors for image in sampled]
        maps = self.pool(x, boxes)
        features, logits, deltas = self.classify(maps)
        losses = self.compute_box_losses(logits, deltas, bbox2roi(boxes), sampled)
        if self.with_mask:
            ground_truth = unpack_gt_instances(samples)[0]
            losses.update(self.mask_loss(x, sampled, maps, ground_truth)["loss_mask"])
        losses.update(
            self.regularise(select_foreground(sampled, features, logits), get_current_iteration())
        )
        return losses, features

    def compute_box_losses(
        self, logits: Tensor, deltas: Tensor, rois: Tensor, sampled: list[SamplingResult]
    ) -> dict[str, Tensor]:
        results = self.bbox_head.loss_and_target(logits, deltas, rois, sampled, self.train_cfg)
        return results["loss_bbox"]


class OutlierAwareCascadeRoIHead(OutlierRegularization, CascadeFeatureRoIHead):
    """A cascade whose last stage is regularized. That stage's weight applies to the new losses."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        check_reports_logits(self, "roi_head")

    @property
    def last_box_head(self) -> Any:
        return self.bbox_head[-1]

    def bbox_loss(
        self, stage: int, x: Pyramid, sampling_results: list[SamplingResult]
    ) -> dict[str, Any]:
        results = super().bbox_loss(stage, x, sampling_results)
        if stage == self.num_stages - 1:
            inliers = select_foreground(sampling_results, results["features"], results["cls_score"])
            results["loss_bbox"].update(self.regularise(inliers, get_current_iteration()))
        return results

    def predict_bbox(
        self,
        x: Pyramid,
        batch_img_metas: list[dict[str, Any]],
        rpn_results_list: list[InstanceData],
        rcnn_test_cfg: Any,
        rescale: bool = False,
    ) -> list[InstanceData]:
        """Confidences average all stages, as in the stock head; `logits` are the last stage's."""
        results = super().predict_bbox(x, batch_img_metas, rpn_results_list, rcnn_test_cfg, rescale)
        for detections, proposals in zip(results, rpn_results_list, strict=True):
            if "logits" in proposals:
                detections.logits = proposals.logits[detections.rois]
        return results


def check_has_roi_head(model: Mapping[str, Any]) -> None:
    """Refuse a model config that gives `OutlierAwareRoIHead` to a detector without RoIs."""
    head = model.get("roi_head") or {}
    if head.get("type") == OutlierAwareRoIHead.__name__ and "bbox_head" not in head:
        raise InputError(
            f"model.type={model.get('type')!r} has no RoI box head, and OutlierAwareRoIHead "
            "synthesizes RoI features: use Faster, Mask or Cascade R-CNN"
        )
