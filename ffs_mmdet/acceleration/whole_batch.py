"""The RPN's targets and proposals for all images at once.

MMDetection computes them per image and per object, with hundreds of host-device synchronizations
per step. This class samples from the same distributions, with different random numbers.
"""

from typing import Any

import torch
from mmdet.models.losses import L1Loss, SmoothL1Loss
from mmdet.structures import SampleList
from torch import Tensor

from ffs_mmdet.acceleration.box_coding import encode_boxes, is_standard_coder
from ffs_mmdet.acceleration.common import gather_rows
from ffs_mmdet.acceleration.padded_targets import PaddedTargets, pad_targets
from ffs_mmdet.acceleration.proposals import (
    MAX_BOX_PAIRS,
    decode_top_anchors,
    supports_fast_proposals,
    suppress_padded,
)
from ffs_mmdet.acceleration.rpn import AnchorSampler, AnchorTargets, SampledLossRPNHead
from ffs_mmdet.acceleration.sampling import sample_priors, supports_batch_sampling
from ffs_mmdet.models.feature_heads import Pyramid

# On a trained RPN, 4 iterations already gave the exact top 1,000 of 2,000 boxes per level.
NMS_ITERATIONS = 12


def supports_padded_boxes(head: Any) -> bool:
    """Whether a box whose deltas and target deltas are both 0 adds nothing to `head`'s loss."""
    return is_standard_coder(head.bbox_coder) and type(head.loss_bbox) in (L1Loss, SmoothL1Loss)


class WholeBatchRPNHead(SampledLossRPNHead):
    @property
    def supports_whole_batch(self) -> bool:
        return (
            self.supports_sampled_loss
            and supports_padded_boxes(self)
            and supports_batch_sampling(self.assigner, self.sampler)
            and self.train_cfg.allowed_border < 0
        )

    def supports_padded_proposals(self, cfg: Any) -> bool:
        pair_count = self.prior_generator.num_levels * max(cfg.get("nms_pre", 0), 0) ** 2
        return supports_fast_proposals(self, cfg) and 0 < pair_count <= MAX_BOX_PAIRS

    def get_anchor_sampler(self) -> AnchorSampler | None:
        return self._sample_batch if self.supports_whole_batch else super().get_anchor_sampler()

    def _sample_batch(self, x: Pyramid, anchors: Tensor, samples: SampleList) -> AnchorTargets:
        return self.sample_anchors(x, pad_targets(samples))

    def sample_anchors(self, x: Pyramid, targets: PaddedTargets) -> AnchorTargets:
        anchors, origins = self.get_anchor_table(x).split([4, 2], dim=1)
        anchor_mask = (origins < targets.padded_sizes[:, None]).all(dim=2)
        sampled = sample_priors(
            self.assigner, self.sampler, anchors[None], anchor_mask, targets.boxes, targets.mask
        )
        image_indices = torch.arange(len(anchor_mask), device=anchors.device)[:, None]
        matched_boxes = gather_rows(targets.boxes, sampled.gt_indices).flatten(0, 1)
        anchor_indices = sampled.prior_indices.flatten()
        is_foreground = sampled.foreground.reshape(-1, 1)
        # MMDetection counts at least one positive and one negative per image.
        class_masks = torch.stack([sampled.foreground, sampled.valid & ~sampled.foreground])
        return AnchorTargets(
            image_indices=image_indices.expand_as(sampled.prior_indices).flatten(),
            anchor_indices=anchor_indices,
            labels=is_foreground.float(),
            deltas=encode_boxes(
                self.bbox_coder, anchors[anchor_indices], matched_boxes, is_foreground
            ),
            normalizer=class_masks.sum(dim=2).clamp(min=1).sum(),
            label_weights=sampled.valid.reshape(-1, 1),
            delta_mask=is_foreground,
        )

    @torch.no_grad()
    def propose_padded(
        self, x: Pyramid, image_sizes: Tensor, cfg: Any, max_iterations: int | None = NMS_ITERATIONS
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the proposals (B, P, 4), best first, their logits and their validity mask."""
        cls_scores, bbox_preds = self(x)
        candidates = decode_top_anchors(self, cls_scores, bbox_preds, image_sizes, cfg)
        indices, mask = suppress_padded(candidates, cfg, max_iterations, triton=self.triton_kernels)
        return gather_rows(candidates.boxes, indices), candidates.logits.gather(1, indices), mask
