"""DINO's head, with the losses of all layers batched, and detections that keep their logits."""

import torch
from mmdet.models.dense_heads import DINOHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmdet.utils import reduce_mean
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ffs_baselines.dino.matching import (
    BatchTargets,
    Matches,
    collect_targets,
    match_denoising_queries,
    match_queries,
)
from ffs_mmdet.utils.device import to_device_async


@MODELS.register_module()
class QueryHead(DINOHead):
    """Its losses add up to `DINOHead`'s, with a focal loss."""

    # The optional arrays of its predictions.
    columns: tuple[str, ...] = ("logits", "features")

    @property
    def classifier(self) -> nn.Module:
        """The last decoder layer's classifier. `cls_branches[-1]` belongs to the encoder."""
        return self.cls_branches[-2]

    def loss(
        self,
        hidden_states: Tensor,
        references: list[Tensor],
        enc_outputs_class: Tensor,
        enc_outputs_coord: Tensor,
        batch_data_samples: SampleList,
        dn_meta: dict[str, int],
    ) -> dict[str, Tensor]:
        logits, boxes = self(hidden_states, references)
        denoising_count = dn_meta["num_denoising_queries"]
        group_count = dn_meta["num_denoising_groups"]
        targets = collect_targets(batch_data_samples)
        denoising_matches = match_denoising_queries(
            targets, len(logits), group_count, denoising_count
        )
        losses = self._compute_losses(
            "dn_",
            logits[:, :, :denoising_count],
            boxes[:, :, :denoising_count],
            targets,
            denoising_matches,
        )
        logits = torch.cat([logits[:, :, denoising_count:], enc_outputs_class[None]])
        boxes = torch.cat([boxes[:, :, denoising_count:], enc_outputs_coord[None]])
        matches = match_queries(self.assigner.match_costs, logits, boxes, targets)
        losses.update(self._compute_losses("", logits, boxes, targets, matches))
        matched = logits.new_zeros(logits.shape[:3]).index_put_(matches.query, logits.new_ones(()))
        matching_references = [reference[:, denoising_count:] for reference in references]
        return losses | self.compute_extra_losses(
            hidden_states[:, :, denoising_count:], matching_references, matched[:-1]
        )

    def _compute_losses(
        self, prefix: str, logits: Tensor, boxes: Tensor, targets: BatchTargets, matches: Matches
    ) -> dict[str, Tensor]:
        matches_per_layer = to_device_async(len(matches.target) / len(logits), logits)
        avg_factor = reduce_mean(matches_per_layer).clamp(min=1)
        positive_indices = (*matches.query, targets.labels[matches.target])
        class_targets = torch.zeros_like(logits).index_put_(positive_indices, logits.new_ones(()))
        predicted_boxes, target_boxes = boxes[matches.query], targets.boxes[matches.target]
        losses = {
            "loss_cls": self.loss_cls(logits, class_targets, avg_factor=avg_factor),
            "loss_bbox": self.loss_bbox(predicted_boxes, target_boxes, avg_factor=avg_factor),
            "loss_iou": self.loss_iou(
                *map(bbox_cxcywh_to_xyxy, (predicted_boxes, target_boxes)), avg_factor=avg_factor
            ),
        }
        return {prefix + name: value for name, value in losses.items()}

    def compute_extra_losses(
        self, hidden: Tensor, references: list[Tensor], matched: Tensor
    ) -> dict[str, Tensor]:
        """A subclass's losses on the matching queries. `matched` (L, B, Q) is 1 for a match."""
        return {}

    def compute_extra_fields(self, hidden: Tensor, references: list[Tensor]) -> dict[str, Tensor]:
        """A subclass's per-query tensors, (B, Q, ...) each, to attach to the detections."""
        return {}

    def predict(
        self,
        hidden_states: Tensor,
        references: list[Tensor],
        batch_data_samples: SampleList,
        rescale: bool = True,
    ) -> list[InstanceData]:
        logits, boxes = (layers[-1] for layers in self(hidden_states, references))
        fields = {"logits": logits, "features": hidden_states[-1]}
        fields.update(self.compute_extra_fields(hidden_states, references))
        max_detections = min(self.test_cfg["max_per_img"], logits[0].numel())
        scores, top_indices = logits.sigmoid().flatten(1).topk(max_detections)
        counts = (scores > self.test_cfg.get("score_thr", 0)).sum(dim=1).tolist()
        corners = bbox_cxcywh_to_xyxy(boxes).clamp(0, 1)
        predictions = []
        for image_index, (sample, count) in enumerate(zip(batch_data_samples, counts, strict=True)):
            query_indices = top_indices[image_index, :count] // self.num_classes
            shape = sample.ori_shape if rescale else sample.img_shape
            scale = to_device_async(shape[1::-1] * 2, corners)
            predictions.append(
                InstanceData(
                    bboxes=corners[image_index, query_indices] * scale,
                    scores=scores[image_index, :count],
                    labels=top_indices[image_index, :count] % self.num_classes,
                    **{name: values[image_index, query_indices] for name, values in fields.items()},
                )
            )
        return predictions
