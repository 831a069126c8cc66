"""An RPN that samples anchors as MMDetection does, with a sparse loss and a fused convolution."""

from typing import Any

import torch
from mmdet.models.task_modules import anchor_inside_flags
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from ffs_mmdet.acceleration.common import map_over_images
from ffs_mmdet.acceleration.convolution import convolve_fused
from ffs_mmdet.acceleration.rpn import AnchorSampler, AnchorTargets, SampledLossRPNHead
from ffs_mmdet.models.feature_heads import Pyramid


class SparseRPNHead(SampledLossRPNHead):
    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "sparse_rpn": self.has_standard_layers}

    def get_anchor_sampler(self) -> AnchorSampler | None:
        return self._sample_per_image if self.supports_sampled_loss else None

    def forward_single(self, x: Tensor) -> tuple[Tensor, ...]:
        if not self.has_standard_layers:
            return super().forward_single(x)
        if torch.is_grad_enabled():
            return self._run_layers(x)
        return map_over_images(self._run_layers, x)

    def _run_layers(self, x: Tensor) -> tuple[Tensor, ...]:
        hidden = convolve_fused(
            self.rpn_conv, x, relu=True, onednn=not self.cuda_branches, triton=self.triton_kernels
        )
        return self.rpn_cls(hidden), self.rpn_reg(hidden)

    def _sample_per_image(self, x: Pyramid, anchors: Tensor, samples: SampleList) -> AnchorTargets:
        """Return the positives of all images, followed by the negatives."""
        ground_truth, ignored, metas = unpack_gt_instances(samples)
        level_shapes = [level.shape[2:] for level in x]
        anchors_by_shape: dict[Any, tuple[Tensor, InstanceData]] = {}
        positives, negatives, results = [], [], []
        for image, meta in enumerate(metas):
            shapes = pad_shape, image_shape = tuple(meta["pad_shape"]), tuple(meta["img_shape"])
            if shapes not in anchors_by_shape:
                masks = self.prior_generator.valid_flags(level_shapes, pad_shape, anchors.device)
                border = self.train_cfg.allowed_border
                mask = anchor_inside_flags(anchors, torch.cat(masks), image_shape[:2], border)
                anchors_by_shape[shapes] = mask.nonzero()[:, 0], InstanceData(priors=anchors[mask])
            valid_indices, priors = anchors_by_shape[shapes]
            assignment = self.assigner.assign(priors, ground_truth[image], ignored[image])
            result = self.sampler.sample(assignment, priors, ground_truth[image])
            results.append(result)
            positives.append(valid_indices[result.pos_inds] + image * len(anchors))
            negatives.append(valid_indices[result.neg_inds] + image * len(anchors))
        indices = torch.cat(positives + negatives)
        deltas = self.bbox_coder.encode(
            torch.cat([result.pos_priors for result in results]),
            torch.cat([result.pos_gt_bboxes for result in results]),
        )
        return AnchorTargets(
            image_indices=indices // len(anchors),
            anchor_indices=indices % len(anchors),
            labels=(torch.arange(len(indices), device=indices.device) >= len(deltas)).long(),
            deltas=deltas,
            normalizer=sum(result.avg_factor for result in results),
        )
