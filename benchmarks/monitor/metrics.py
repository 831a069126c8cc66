"""The Situation Monitor's metrics on one run's detections."""

from dataclasses import replace

import numpy as np
from scipy import stats

from benchmarks.runs.result import RunResult
from ffs_mmdet.evaluation.average_precision import PrecisionRecall
from ffs_mmdet.evaluation.box_scores import read_scored_boxes
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.matching import compute_iou, match_boxes, select_best_per_object
from ffs_mmdet.evaluation.ood_metrics import ScoreSamples, summarize_ood_metrics
from ffs_mmdet.evaluation.protocols import ScoredSet, select_score_samples
from ffs_mmdet.evaluation.results import AveragePrecision, OODMetrics
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL
from ffs_mmdet.utils.errors import NothingToScoreError

# Less confident boxes are noise, and numerous enough to dominate a correlation.
MIN_CONFIDENCE = 0.05


class HeldOutMetrics(OODMetrics):
    inlier_boxes: int
    outlier_boxes: int
    held_out_objects: int


class AccuracyMetrics(AveragePrecision):
    correlation: float  # Pearson's, of confidence with IoU, in percent


def select_object_scores(result: RunResult, score: str) -> tuple[ScoreSamples, ScoreSamples]:
    """Sample the best correct box of each known object, and the best of each held-out one."""

    def select_samples(scored_set: ScoredSet, *, is_held_out: bool) -> ScoreSamples:
        boxes = scored_set.boxes[scored_set.boxes.confidence >= MIN_CONFIDENCE]
        if is_held_out:
            boxes = replace(boxes, label=np.full_like(boxes.label, UNKNOWN_LABEL))
        matches = match_boxes(boxes, scored_set.file.read_ground_truth())
        best = boxes[select_best_per_object(matches, boxes.confidence)]
        return ScoreSamples(best.outlier_score, best.image_index, scored_set.image_weights)

    files = result.detections
    return (
        select_samples(ScoredSet(files.inliers, score, seed=0), is_held_out=False),
        select_samples(ScoredSet(files.outliers[0], score, seed=1), is_held_out=True),
    )


def evaluate_held_out(result: RunResult, score: str) -> HeldOutMetrics:
    inliers, outliers = select_object_scores(result, score)
    labels = result.detections.outliers[0].read_ground_truth().label
    return {
        **summarize_ood_metrics(inliers, outliers),
        "inlier_boxes": len(inliers.scores),
        "outlier_boxes": len(outliers.scores),
        "held_out_objects": int((labels == UNKNOWN_LABEL).sum()),
    }


def evaluate_other_set(
    result: RunResult, score: str, set_index: int, *, is_near: bool, image_level: bool
) -> OODMetrics:
    """Compare the inliers with a far (outlier) set or a near (mixed) set."""
    files = result.detections
    samples = select_score_samples(
        files.inliers,
        (files.mixed if is_near else files.outliers)[set_index],
        score=score,
        confidence_threshold=result.thresholds.confidence,
        image_level=image_level,
    )
    return summarize_ood_metrics(*samples)


def evaluate_accuracy(result: RunResult) -> AccuracyMetrics:
    file = result.detections.inliers
    confidences, ious = compute_confidences_and_ious(file)
    if len(ious) < 2 or not (np.ptp(ious) and np.ptp(confidences)):
        raise NothingToScoreError("too few boxes for a correlation")
    inliers = ScoredSet(file, None, seed=0)
    curves = PrecisionRecall(inliers.boxes, file.read_ground_truth(), len(file.metadata.classes))
    correlation = 100 * float(stats.pearsonr(confidences, ious).statistic)
    return {**curves.summarize(inliers.image_weights), "correlation": correlation}


def compute_confidences_and_ious(file: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Return each box's confidence, and its highest IoU with an object of its class."""
    boxes, image_indices, ious = read_scored_boxes(file), range(len(file)), []
    boxes = boxes[boxes.confidence >= MIN_CONFIDENCE]
    ground_truth = file.read_ground_truth().group_by_image(image_indices)
    for image_boxes, objects in zip(boxes.group_by_image(image_indices), ground_truth, strict=True):
        for box, label in zip(image_boxes.box, image_boxes.label, strict=True):
            candidates = objects.box[(objects.label == label) & ~objects.crowd]
            ious.append(compute_iou(box[None], candidates).max(initial=0))
    return boxes.confidence.astype(float), np.array(ious)
