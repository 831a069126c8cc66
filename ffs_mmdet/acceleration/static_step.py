"""A training step whose shapes depend on its inputs' shapes alone, and not on their values.

It never waits for the device, and `torch.compile` traces it as one graph.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from mmdet.models.detectors import TwoStageDetector
from mmdet.structures import SampleList
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.acceleration.common import AcceleratedModule
from ffs_mmdet.acceleration.padded_regularization import (
    regularise_padded,
    remove_padding,
    sample_step_noise,
    supports_padded_inliers,
)
from ffs_mmdet.acceleration.padded_rois import (
    PaddedInliers,
    compute_roi_losses,
    supports_padded_rois,
)
from ffs_mmdet.acceleration.padded_targets import PaddedTargets, pad_targets
from ffs_mmdet.acceleration.whole_batch import WholeBatchRPNHead
from ffs_mmdet.models.step import get_current_iteration

# Objects are padded to buckets, so that batches share a CUDA graph.
MIN_OBJECT_COUNT, OBJECT_COUNT_FACTOR = 8, 4
# Compilation takes far longer than a capture, so its buckets are coarser.
SIDE_MULTIPLE, MIN_COMPILED_OBJECT_COUNT = 128, 64
_MAX_COMPILATIONS = 256

type StepOutput = tuple[dict[str, Tensor], PaddedInliers]


class StaticStepDetector(AcceleratedModule, TwoStageDetector):
    _compiled_step: Callable[..., StepOutput] | None = None

    @cached_property
    def has_static_step(self) -> bool:
        """Whether the step implements all settings. Otherwise `loss` is MMDetection's."""
        rpn_head = getattr(self, "rpn_head", None)
        return (
            isinstance(rpn_head, WholeBatchRPNHead)
            and rpn_head.supports_whole_batch
            and rpn_head.supports_padded_proposals(self._proposal_config)
            and supports_padded_rois(self.roi_head)
        )

    @property
    def _proposal_config(self) -> Any:
        return self.train_cfg.get("rpn_proposal", self.test_cfg.rpn)

    def compile_step(self, **options: Any) -> None:
        """`options` are those of `torch.compile`."""
        self._compiled_step = torch._dynamo.config.patch(recompile_limit=_MAX_COMPILATIONS)(
            torch.compile(self.run_static_step, **{"fullgraph": True, "dynamic": False, **options})
        )

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        if not self.has_static_step:
            return super().loss(batch_inputs, batch_data_samples)
        images, targets = _pad_to_bucket(
            batch_inputs, batch_data_samples, is_compiled=self._compiled_step is not None
        )
        head = self.roi_head
        if supports_padded_inliers(head):
            return self.compute_static_losses(images, targets, sample_step_noise(head, images))
        losses, inliers = (self._compiled_step or self.run_static_step)(
            images, targets, False, None
        )
        return losses | head.regularise(remove_padding(inliers), get_current_iteration())

    def compute_static_losses(
        self, images: Tensor, targets: PaddedTargets, noise: Tensor | None
    ) -> dict[str, Tensor]:
        return (self._compiled_step or self.run_static_step)(images, targets, True, noise)[0]

    def run_static_step(
        self, images: Tensor, targets: PaddedTargets, regularise: bool, noise: Tensor | None
    ) -> StepOutput:
        """Return the losses, which include the method's if `regularise`, and the inliers."""
        x, rpn_head = self.extract_feat(images), self.rpn_head
        proposals, _, mask = rpn_head.propose_padded(x, targets.image_sizes, self._proposal_config)
        losses = rpn_head.compute_sampled_losses(x, rpn_head.sample_anchors(x, targets))
        roi_losses, inliers = compute_roi_losses(
            self.roi_head, x, proposals, mask, targets, self.triton_kernels
        )
        method_losses = regularise_padded(self.roi_head, inliers, noise) if regularise else {}
        return losses | roi_losses | method_losses, inliers


def _pad_to_bucket(
    images: Tensor, samples: SampleList, *, is_compiled: bool
) -> tuple[Tensor, PaddedTargets]:
    object_count = MIN_OBJECT_COUNT
    if is_compiled:
        height, width = images.shape[2:]
        images = F.pad(images, (0, -width % SIDE_MULTIPLE, 0, -height % SIDE_MULTIPLE))
        object_count = MIN_COMPILED_OBJECT_COUNT
    while any(len(sample.gt_instances) > object_count for sample in samples):
        object_count *= OBJECT_COUNT_FACTOR
    return images, pad_targets(samples, object_count)
