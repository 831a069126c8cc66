"""For each object of a key frame, an unknown that is blended from the reference frames."""

import itertools

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import nms

from ffs_baselines.detector import RegularisedFasterRCNN, Regulariser, TrainingPass
from ffs_mmdet.layers.energy import compute_energy
from ffs_mmdet.models.outlier_losses import BCEOutlierLoss
from ffs_mmdet.models.roi_head import OutlierAwareRoIHead
from ffs_mmdet.utils.errors import InputError

_MIN_CANDIDATES, _CANDIDATE_IOU = 5, 0.1


def select_candidates(labeled_boxes: Tensor, proposals: InstanceData, objectness: float) -> Tensor:
    """Return labeled boxes and likely proposals, after NMS if over `_MIN_CANDIDATES` survive it."""
    is_likely = proposals.scores > objectness
    boxes = torch.cat([labeled_boxes, proposals.bboxes[is_likely]])
    scores = torch.cat(
        [labeled_boxes.new_full((len(labeled_boxes),), 2.0), proposals.scores[is_likely]]
    )
    kept_indices = nms(boxes, scores, _CANDIDATE_IOU)
    return boxes[kept_indices] if len(kept_indices) > _MIN_CANDIDATES else boxes


def select_by_energy_percentile(energies: Tensor, band: tuple[float, float]) -> Tensor:
    """Return the indices whose rank, from the highest energy down, lies within `band`."""
    start, end = (int(fraction * len(energies)) for fraction in band)
    return energies.argsort(descending=True, stable=True)[start:end]


def compute_dissimilarity_weights(keys: Tensor, references: Tensor, scale: float) -> Tensor:
    """(N, C), (M, C) -> (N, M): a softmax of squared distances, largest for the most distant."""
    # A key's squared norm is constant along its row, so it cancels in the softmax.
    return (scale * (references.square().sum(dim=1) - 2 * keys @ references.T)).softmax(dim=1)


@MODELS.register_module()
class STUD(Regulariser):
    """Requires the batches of a `ClipSet`.

    Args:
        weight: weight of the outlier loss.
        distance_scale: multiplies the squared distances.
        objectness: proposals above this probability are candidates.
        energy_band: the ranks of a reference frame's candidates that are kept, as fractions.
    """

    def __init__(
        self,
        *,
        box_head: BBoxHead,
        weight: float = 0.05,
        distance_scale: float = 1 / 16,
        objectness: float = 0.2,
        energy_band: tuple[float, float] = (0.4, 0.6),
    ) -> None:
        super().__init__(box_head=box_head)
        channels = box_head.in_channels
        first_conv, second_conv = (nn.Conv2d(channels, channels, 3) for _ in range(2))
        self.encoder = nn.Sequential(
            first_conv, nn.ReLU(), second_conv, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
        self.projection = nn.Conv2d(channels, channels, 1)
        for layer in (first_conv, second_conv, self.projection):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
        self.outlier_loss = BCEOutlierLoss(num_classes=box_head.num_classes, weighted=False)
        self.weight, self.distance_scale = weight, distance_scale
        self.objectness, self.energy_band = objectness, energy_band

    def forward(self, detector: RegularisedFasterRCNN, step: TrainingPass) -> dict[str, Tensor]:
        head = detector.roi_head
        key_indices = [
            index for index, frame in enumerate(step.samples) if frame.get("is_key_frame")
        ]
        if not key_indices:
            raise InputError("STUD needs clips: a dataset of type ClipSet, with collate_clips")
        boxes = self._select_boxes(head, step, key_indices)
        maps = (
            head.pool(step.pyramid, boxes)
            .float()
            .split([len(frame_boxes) for frame_boxes in boxes])
        )
        inlier_maps, outlier_maps = [], []
        for key_index, end in itertools.pairwise([*key_indices, len(maps)]):
            references = torch.cat(maps[key_index + 1 : end])
            if len(maps[key_index]) and len(references):
                encoded = self.encoder(maps[key_index]), self.encoder(references)
                weights = compute_dissimilarity_weights(*encoded, self.distance_scale)
                inlier_maps.append(maps[key_index])
                outlier_maps.append(torch.einsum("nm,mchw->nchw", weights, references))
        if not inlier_maps:
            return {"loss_outlier": step.features.new_zeros(())}
        # The projection is linear and the weights sum to one, so it can follow the blending.
        inliers, outliers = head.classify(self.projection(torch.cat(inlier_maps + outlier_maps)))[
            1
        ].chunk(2)
        return {
            "loss_outlier": self.weight * self.outlier_loss(inliers, outliers),
            "energy_gap": (compute_energy(outliers) - compute_energy(inliers)).mean().detach(),
        }

    @torch.no_grad()
    def _select_boxes(
        self, head: OutlierAwareRoIHead, step: TrainingPass, key_indices: list[int]
    ) -> list[Tensor]:
        """Return all candidates of a key frame, and those in `energy_band` of a reference frame."""
        candidates = [
            select_candidates(frame.gt_instances.bboxes, proposals, self.objectness)
            for frame, proposals in zip(step.samples, step.proposals, strict=True)
        ]
        reference_boxes = [
            boxes[:0] if index in key_indices else boxes for index, boxes in enumerate(candidates)
        ]
        logits = head.classify(head.pool(step.pyramid, reference_boxes))[1]
        energies = compute_energy(logits).split([len(boxes) for boxes in reference_boxes])
        return [
            boxes
            if index in key_indices
            else boxes[select_by_energy_percentile(energies[index], self.energy_band)]
            for index, boxes in enumerate(candidates)
        ]
