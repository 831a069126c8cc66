"""The thresholds of a model, from inlier boxes alone."""

import math
from dataclasses import asdict, dataclass
from typing import cast

import numpy as np

from ffs_mmdet.evaluation.average_precision import PrecisionRecall
from ffs_mmdet.evaluation.box_scores import read_scored_boxes, require_finite_scores
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.ood_metrics import ACCEPTANCE
from ffs_mmdet.evaluation.postprocessing import (
    DetectionThresholds,
    get_proposal_rules,
    select_detections,
)
from ffs_mmdet.evaluation.results import StoredCalibration
from ffs_mmdet.structures.boxes import PROPOSAL_COLUMNS, UNKNOWN_LABEL, BoxPredictions, GroundTruth
from ffs_mmdet.utils.errors import InputError, NothingToScoreError

# The best-F1 threshold needs labels. Without them, a box must be more likely than not.
UNLABELED_CONFIDENCE_THRESHOLD = 0.5
# With this probability, a threshold rejects at most this multiple of the intended fraction.
TOLERANCE_CONFIDENCE, MAX_REJECTION_RATIO = 0.95, 2


@dataclass(frozen=True)
class Calibration:
    """The field names are keys of `model.json` and of printed results."""

    confidence_cut: float  # the lowest confidence of a reported detection
    threshold: float  # a box with a higher outlier score is unknown
    acceptance: float  # the fraction of inlier boxes that `threshold` is meant to accept
    pictures: int  # the number of calibration images
    boxes: int  # the number of calibration boxes
    score: str = "energy"
    proposal_cut: float | None = None  # the lowest RPN score of a reported proposal

    def __post_init__(self) -> None:
        """A stored calibration may have been edited."""
        numbers = (self.confidence_cut, self.threshold, self.acceptance, self.proposal_cut or 0)
        if not (all(map(math.isfinite, numbers)) and 0 < self.acceptance <= 1):
            raise ValueError(f"invalid {self}")
        if not isinstance(self.score, str):
            raise TypeError(f"score must be a name, got {self.score!r}")

    @property
    def detection_thresholds(self) -> DetectionThresholds:
        return DetectionThresholds(self.confidence_cut, self.proposal_cut)

    def to_dict(self) -> StoredCalibration:
        return cast(StoredCalibration, asdict(self))


def normalize_acceptance(acceptance: float) -> float:
    """Return 0.95 for both 0.95 and 95. A percentage below 50 is more likely a typing error."""
    if not (0 < acceptance <= 1 or 50 <= acceptance <= 100):
        raise InputError(
            f"acceptance must be above 0 and at most 1, or a percentage from 50, got {acceptance}"
        )
    return acceptance / 100 if acceptance > 1 else acceptance


def validate_confidence(confidence: float | None) -> None:
    if confidence is not None and not 0 <= confidence <= 1:
        raise InputError(f"confidence must be between 0 and 1, got {confidence}")


def count_required_boxes(acceptance: float) -> int:
    """The highest of n scores accepts n / (n + 1) of new boxes, so a rate needs enough of them."""
    acceptance = min(max(acceptance, ACCEPTANCE), 0.99 if acceptance == 1 else 1)
    return math.ceil(round(acceptance / (1 - acceptance), 9))


def compute_score_threshold(scores: np.ndarray, acceptance: float) -> float:
    """The conformal quantile, which new boxes stay below at that rate; at most the top score.

    That rate is a mean over calibration sets. With few scores, a one-sided tolerance limit is
    higher, and keeps an unrepresentative set from rejecting many known objects.
    """
    from scipy.special import bdtr

    count = len(scores)
    conformal_rank = math.ceil(round((count + 1) * acceptance, 9))
    lowest_acceptance = max(0, 1 - MAX_REJECTION_RATIO * (1 - acceptance))
    binomial_cdf = bdtr(np.arange(count), count, lowest_acceptance)
    tolerance_rank = int(np.count_nonzero(binomial_cdf < TOLERANCE_CONFIDENCE)) + 1
    return float(np.sort(scores)[min(max(conformal_rank, tolerance_rank), count) - 1])


def compute_detection_thresholds(
    boxes: BoxPredictions,
    ground_truth: GroundTruth,
    *,
    class_count: int,
    image_count: int,
    confidence: float | None = None,
) -> DetectionThresholds:
    """From the detections and proposals on inlier images. The result is the same for every score.

    Args:
        confidence: by default the best-F1 threshold, if there are labels.
    """
    if confidence is None:
        confidence, detections = UNLABELED_CONFIDENCE_THRESHOLD, boxes[~boxes.proposal]
        if len(detections) and (ground_truth.label != UNKNOWN_LABEL).any():
            curves = PrecisionRecall(detections, ground_truth, class_count)
            confidence = curves.compute_best_f1_threshold()
    if not boxes.proposal.any():
        return DetectionThresholds(confidence, None)
    rules = get_proposal_rules(boxes)
    lenient = DetectionThresholds(confidence, rules.min_threshold)
    rpn_scores = boxes.columns["rpn_score"][select_detections(boxes, lenient) & boxes.proposal]
    rejected_scores = np.sort(rpn_scores)[::-1][int(rules.max_per_inlier_image * image_count) :]
    if len(rejected_scores) == 0:
        return lenient
    return DetectionThresholds(confidence, float(np.nextafter(rejected_scores[0], np.float32(2))))


def read_detection_thresholds(
    inliers: Detections, confidence: float | None = None
) -> DetectionThresholds:
    """`compute_detection_thresholds` on a detections file."""
    return compute_detection_thresholds(
        inliers.transform_boxes(
            lambda boxes: boxes.keep_columns(*PROPOSAL_COLUMNS), proposals=True
        ),
        inliers.read_ground_truth(),
        class_count=len(inliers.metadata.classes),
        image_count=len(inliers),
        confidence=confidence,
    )


def fit_calibration(
    inliers: Detections,
    *,
    score: str | None = None,
    acceptance: float = ACCEPTANCE,
    thresholds: DetectionThresholds | None = None,
) -> Calibration:
    """By default with the file's score, and the thresholds of `read_detection_thresholds`."""
    thresholds = thresholds or read_detection_thresholds(inliers)
    boxes = read_scored_boxes(inliers, score)
    scores = boxes.outlier_score[boxes.confidence >= thresholds.confidence]
    if len(scores) == 0:
        raise NothingToScoreError(
            f"{inliers.metadata.data}: no box on its {len(inliers)} images reaches the "
            f"confidence {thresholds.confidence:.6g}, so there is nothing to calibrate on"
        )
    return Calibration(
        confidence_cut=thresholds.confidence,
        threshold=compute_score_threshold(require_finite_scores(scores, inliers), acceptance),
        acceptance=acceptance,
        pictures=len(inliers),
        boxes=len(scores),
        score=score or inliers.metadata.score,
        proposal_cut=thresholds.proposal,
    )
