"""The interface for methods that need more of the detector than its RoI features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.models.detectors import FasterRCNN
from mmdet.models.roi_heads import BBoxHead
from mmdet.models.task_modules import SamplingResult
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ffs_mmdet.models.feature_heads import Pyramid
from ffs_mmdet.models.step import fork_initialization_rng, get_current_iteration


@dataclass(frozen=True)
class TrainingPass:
    """The intermediate results of the detector's forward pass in one training step."""

    images: Tensor  # (B, 3, H, W), normalized and padded
    samples: SampleList
    pyramid: Pyramid
    proposals: list[InstanceData]
    sampled: list[SamplingResult]
    features: Tensor  # (R, D)


class Regulariser(nn.Module):
    """Subclass this and register it. It is used in training only."""

    def __init__(self, *, box_head: BBoxHead) -> None:
        """`box_head` provides layer sizes. Do not store it as a submodule."""
        super().__init__()

    def forward(self, detector: RegularisedFasterRCNN, step: TrainingPass) -> dict[str, Tensor]:
        """Return scalars to log. Those with "loss" in their name are added to the training loss."""
        raise NotImplementedError


@MODELS.register_module()
class RegularisedFasterRCNN(FasterRCNN):
    """Faster R-CNN with an `OutlierAwareRoIHead`, plus the losses of a `Regulariser`.

    Args:
        regulariser_waits: start the regularizer at the head's `start_iter`, not at iteration 0.
    """

    def __init__(
        self,
        *,
        regulariser: Mapping[str, object] | None = None,
        regulariser_waits: bool = False,
        **faster_rcnn_options: Any,
    ) -> None:
        super().__init__(**faster_rcnn_options)
        self.regulariser_start = self.roi_head.start_iter if regulariser_waits else 0
        self.regulariser = None
        if regulariser:
            with fork_initialization_rng("regulariser"):
                self.regulariser = MODELS.build(
                    {**regulariser, "box_head": self.roi_head.bbox_head}
                )

    def run_rpn(
        self, pyramid: Pyramid, samples: SampleList
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        """Return the RPN's losses and proposals."""
        class_agnostic_samples = []
        for sample in samples:
            ground_truth = sample.gt_instances
            class_agnostic_samples.append(DetDataSample(metainfo=sample.metainfo))
            class_agnostic_samples[-1].gt_instances = InstanceData(
                bboxes=ground_truth.bboxes, labels=torch.zeros_like(ground_truth.labels)
            )
        return self.rpn_head.loss_and_predict(
            pyramid, class_agnostic_samples, self.train_cfg.rpn_proposal
        )

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        samples = batch_data_samples
        pyramid = self.extract_feat(batch_inputs)
        losses, proposals = self.run_rpn(pyramid, samples)
        sampled = self.roi_head.sample_rois(pyramid, proposals, samples)
        head_losses, features = self.roi_head.compute_roi_losses(pyramid, sampled, samples)
        losses.update(head_losses)
        if self.regulariser is not None and get_current_iteration() >= self.regulariser_start:
            step = TrainingPass(batch_inputs, samples, pyramid, proposals, sampled, features)
            losses.update(self.regulariser(self, step))
        return losses
