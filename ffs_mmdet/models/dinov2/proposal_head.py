"""Anchor-free, class-agnostic proposals with a localization quality, after OLN (Kim et al., 2022).

The quality is trained only inside labeled objects, so an unlabeled object is never a negative for
it. P is the number of points of all levels, and G the number of an image's objects.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from mmengine.model import normal_init
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_area, clip_boxes_to_image, nms

from ffs_mmdet.models.dinov2.neck import POINTS_PER_TOKEN, FeatureMaps

# Per point: the log distances to the four sides, the foreground logit and the quality logit.
_OUTPUT_COUNT = 6
_INITIAL_FOREGROUND_LOGIT = -2.0
_MAX_LOG_DISTANCE_RATIO = 5.0
_PROPOSALS_PER_OBJECT, _RANDOM_PROPOSALS = 3, 12


class Level(NamedTuple):
    """A predictor for a range of object sizes, which are roots of areas. Lengths are in tokens."""

    is_fine: bool  # which of the neck's maps it reads
    initial_distance: float  # from a point to each side of its box
    min_object_size: float
    max_object_size: float

    @property
    def stride(self) -> float:
        return 1 / POINTS_PER_TOKEN if self.is_fine else 1


# One level for all sizes would predict large boxes nearly everywhere, and miss small objects.
LEVELS = (Level(True, 0.8, 0, 3), Level(False, 2, 2, 7), Level(False, 5, 5, math.inf))


class PointPredictions(NamedTuple):
    points: list[Tensor]  # per level (points, 2): x and y, in pixels
    boxes: Tensor  # (B, P, 4)
    foreground_logits: Tensor  # (B, P)
    quality_logits: Tensor  # (B, P): the IoU of the point's box with its object


@MODELS.register_module()
class QualityProposalHead(nn.Module):
    """Proposals are ranked by `quality * foreground ** exponent`.

    Args:
        foreground_exponent: near 0, an object ranks high whether or not it resembles a known class.
        train_cfg, test_cfg: each has `nms_pre`, `iou_threshold` and `max_per_img`.
    """

    def __init__(
        self,
        *,
        channels: int,
        fine_channels: int,
        patch_size: int,
        train_cfg: Any,
        test_cfg: Any,
        foreground_exponent: float = 0.1,
    ) -> None:
        super().__init__()
        self.patch_size, self.foreground_exponent = patch_size, foreground_exponent
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.outputs = nn.ModuleList(
            nn.Conv2d(fine_channels if level.is_fine else channels, _OUTPUT_COUNT, 1)
            for level in LEVELS
        )
        for convolution in self.outputs:
            normal_init(convolution, std=0.01)

    def forward(self, maps: FeatureMaps) -> PointPredictions:
        levels = [
            self._decode_level(level, convolution(maps.fine if level.is_fine else maps.coarse))
            for level, convolution in zip(LEVELS, self.outputs, strict=True)
        ]
        points, boxes, logits = zip(*levels, strict=True)
        foreground_logits, quality_logits = torch.cat(logits, dim=1).unbind(2)
        foreground_logits = foreground_logits + _INITIAL_FOREGROUND_LOGIT
        return PointPredictions(
            list(points), torch.cat(boxes, 1), foreground_logits, quality_logits
        )

    def _decode_level(self, level: Level, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the points, their boxes, and their two logits."""
        rows, columns = (torch.arange(side, device=outputs.device) for side in outputs.shape[2:])
        points = (torch.cartesian_prod(rows, columns).flip(1) + 0.5) * level.stride
        outputs = outputs.flatten(2).transpose(1, 2)
        distances = (
            level.initial_distance * outputs[..., :4].clamp(max=_MAX_LOG_DISTANCE_RATIO).exp()
        )
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=2)
        return points * self.patch_size, boxes * self.patch_size, outputs[..., 4:]

    def predict(
        self, maps: FeatureMaps, samples: SampleList, rescale: bool = False
    ) -> list[InstanceData]:
        """Return each image's proposals, in pixels of the resized image."""
        _, boxes, foreground_logits, quality_logits = self(maps)
        foreground, quality = foreground_logits.sigmoid(), quality_logits.sigmoid()
        scores = quality * foreground**self.foreground_exponent
        proposals = []
        for index, sample in enumerate(samples):
            image_boxes = clip_boxes_to_image(boxes[index], sample.img_shape)
            rows = _select_points(image_boxes, scores[index], self.test_cfg)
            points = InstanceData(
                bboxes=image_boxes,
                scores=scores[index],
                qualities=quality[index],
                foreground=foreground[index],
            )
            proposals.append(points[rows])
        return proposals

    def loss_and_predict(
        self, maps: FeatureMaps, objects: list[InstanceData]
    ) -> tuple[dict[str, Tensor], list[InstanceData]]:
        """Propose the best boxes by foreground, half as many as `predict` ranks, and random ones.

        The random ones include parts of objects, which `predict` passes on from far down its list.
        """
        predictions = self(maps)
        foreground, quality = (logits.detach().sigmoid() for logits in predictions[2:])
        shape = [side * self.patch_size for side in maps.coarse.shape[2:]]
        proposals = []
        for index, boxes in enumerate(clip_boxes_to_image(predictions.boxes.detach(), shape)):
            # A crowded image gets more proposals.
            scale = max(1, _PROPOSALS_PER_OBJECT * len(objects[index]) / self.train_cfg.max_per_img)
            known_rows, generic_rows = (
                _select_points(
                    boxes, quality[index] * foreground[index] ** power, self.train_cfg, scale
                )
                for power in (1, self.foreground_exponent)
            )
            # This is `torch.multinomial`, which would raise on the NaN of a diverged training.
            keys = foreground[index].sqrt() / torch.empty_like(foreground[index]).exponential_()
            random_rows = keys.topk(min(_RANDOM_PROPOSALS, len(keys))).indices
            rows = torch.cat([known_rows, generic_rows[: len(generic_rows) // 2], random_rows])
            proposals.append(InstanceData(bboxes=boxes[rows.unique()]))
        return self._compute_losses(predictions, objects), proposals

    def _compute_losses(
        self, predictions: PointPredictions, objects: list[InstanceData]
    ) -> dict[str, Tensor]:
        targets = [self._assign_levels(predictions.points, image.bboxes) for image in objects]
        target_boxes, centerness, weights = map(torch.stack, zip(*targets, strict=True))
        is_inside = centerness > 0
        boxes, target_boxes = predictions.boxes[is_inside], target_boxes[is_inside]
        quality_weights = weights[is_inside]
        box_weights = quality_weights * centerness[is_inside]
        giou = bbox_overlaps(boxes, target_boxes, "giou", is_aligned=True)
        iou = bbox_overlaps(boxes.detach(), target_boxes, is_aligned=True)
        quality_losses = functional.binary_cross_entropy_with_logits(
            predictions.quality_logits[is_inside], iou, reduction="none"
        )
        logits = predictions.foreground_logits
        foreground_losses = functional.binary_cross_entropy_with_logits(
            logits, centerness, reduction="none"
        )
        # As in the varifocal loss, a background point counts in proportion to its error.
        foreground_weights = torch.where(is_inside, weights, logits.detach().sigmoid() ** 2 / 8)
        total_weight = quality_weights.sum().clamp(min=1)
        return {
            "loss_rpn_bbox": 2 * (box_weights @ (1 - giou)) / box_weights.sum().clamp(min=1),
            "loss_rpn_quality": quality_weights @ quality_losses / total_weight,
            "loss_rpn_cls": (foreground_weights * foreground_losses).sum() / total_weight,
        }

    def _assign_levels(self, points: list[Tensor], boxes: Tensor) -> list[Tensor]:
        levels = map(partial(self._assign_points, boxes), LEVELS, points, strict=True)
        return list(map(torch.cat, zip(*levels, strict=True)))

    def _assign_points(
        self, boxes: Tensor, level: Level, points: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return per point the level's smallest box around it, its centerness there, and a weight.

        The last two are 0 outside all boxes. An object's weights sum to the square root of its
        number of points, so large objects do not dominate the losses.
        """
        sizes = box_area(boxes).sqrt() / self.patch_size
        boxes = boxes[(sizes >= level.min_object_size) & (sizes < level.max_object_size)]
        if len(boxes) == 0:
            return points.repeat(1, 2), points.new_zeros(len(points)), points.new_zeros(len(points))
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        # With this minimum, even the smallest object contains a point.
        radii = ((boxes[:, 2:] - boxes[:, :2]) / 2).clamp(min=0.75 * level.stride * self.patch_size)
        offsets = (points[:, None] - centers).abs() / radii  # (P, G, 2)
        areas = torch.where(offsets.amax(dim=2) < 1, box_area(boxes), torch.inf)
        smallest_areas, indices = areas.min(dim=1)
        is_inside = smallest_areas.isfinite()
        offsets = offsets.take_along_dim(indices[:, None, None], 1)[:, 0].clamp(max=1)
        centerness = ((1 - offsets) / (1 + offsets)).prod(dim=1).sqrt()
        point_counts = boxes.new_zeros(len(boxes)).index_add(0, indices, is_inside.float())
        return boxes[indices], centerness, is_inside * point_counts[indices].clamp(min=1).rsqrt()


def _select_points(boxes: Tensor, scores: Tensor, config: Any, scale: float = 1) -> Tensor:
    """Return the indices of the best boxes after NMS. `scale` multiplies `config`'s limits."""
    scores, rows = scores.topk(min(round(scale * config.nms_pre), len(scores)))
    return rows[nms(boxes[rows], scores, config.iou_threshold)[: round(scale * config.max_per_img)]]
