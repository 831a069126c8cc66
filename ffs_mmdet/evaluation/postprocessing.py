"""Which boxes are reported, and which of them as unknown. Prediction and metrics share this."""

from typing import NamedTuple

import numpy as np

from ffs_mmdet.evaluation.matching import compute_iou
from ffs_mmdet.structures.boxes import BoxPredictions, FlaggedBoxes, ScoredBoxes

MAX_UNKNOWN_IOU = 0.5


class ProposalRules(NamedTuple):
    # Calibration sets the lowest threshold that satisfies these two.
    min_threshold: float
    max_per_inlier_image: float
    # A reported box suppresses a proposal if it covers more of it, or has a larger IoU.
    max_covered_fraction: float
    max_iou: float


# An RPN scores parts and groups as high as objects, so few of its proposals can be trusted.
RPN_RULES = ProposalRules(0.5, 0.1, 0.5, 0.2)
# A localization quality ranks few parts high, so an object on a table or in a hand is reported.
QUALITY_RULES = ProposalRules(0.55, 1.2, 1.0, 0.3)


def get_proposal_rules(boxes: BoxPredictions) -> ProposalRules:
    return QUALITY_RULES if "quality" in boxes.columns else RPN_RULES


class DetectionThresholds(NamedTuple):
    confidence: float  # the lowest confidence of a reported detection
    proposal: float | None  # the lowest RPN score of a reported proposal; None reports none

    def disable_proposals(self) -> DetectionThresholds:
        return self._replace(proposal=None)


def select_detections(boxes: BoxPredictions, thresholds: DetectionThresholds) -> np.ndarray:
    """Mask the confident detections, and the confident proposals that none of them suppresses."""
    selected = (boxes.confidence >= thresholds.confidence) & ~boxes.proposal
    if thresholds.proposal is None or not boxes.proposal.any():
        return selected
    rpn_scores, rules = boxes.columns["rpn_score"], get_proposal_rules(boxes)
    candidates = np.flatnonzero(boxes.proposal & (rpn_scores >= thresholds.proposal))
    candidates = candidates[np.argsort(-rpn_scores[candidates], kind="stable")]
    starts = np.searchsorted(boxes.image_index, boxes.image_index[candidates], "left")
    ends = np.searchsorted(boxes.image_index, boxes.image_index[candidates], "right")
    for row, start, end in zip(candidates, starts, ends, strict=True):
        proposal, reported = boxes.box[row, None], boxes.box[start:end][selected[start:end]]
        # As a crowd, a box gives the covered fraction of the proposal in place of the IoU.
        coverage, iou = compute_iou(proposal, reported, crowd=np.array([[True], [False]]))
        selected[row] = not ((coverage > rules.max_covered_fraction) | (iou > rules.max_iou)).any()
    return selected


def flag_unknown(boxes: ScoredBoxes, threshold: float) -> FlaggedBoxes:
    """Flag the boxes above `threshold`. A proposal below it has no class, so it is dropped."""
    # NaN counts as the highest score, and JSON has no spelling for it or for infinity.
    scores = np.nan_to_num(boxes.outlier_score, nan=np.finfo(np.float32).max)
    flagged = FlaggedBoxes(**{**vars(boxes), "outlier_score": scores}, unknown=scores > threshold)
    return flagged[flagged.unknown | ~flagged.proposal]


def find_duplicate_unknowns(boxes: FlaggedBoxes) -> np.ndarray:
    """Mask the boxes that NMS removes among the unknown ones, which the detector ran per class."""
    duplicate = np.zeros(len(boxes), bool)
    rows = np.flatnonzero(boxes.unknown)
    rows = rows[np.lexsort((-boxes.reported_confidence[rows], boxes.image_index[rows]))]
    for remaining in np.split(rows, np.flatnonzero(np.diff(boxes.image_index[rows])) + 1):
        while len(remaining) > 1:
            best, others = remaining[:1], remaining[1:]
            duplicate[others] = compute_iou(boxes.box[best], boxes.box[others]) > MAX_UNKNOWN_IOU
            remaining = others[~duplicate[others]]
    return duplicate
