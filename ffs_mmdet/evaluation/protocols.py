"""From detections files to metrics. See docs/evaluation.md."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ffs_mmdet.evaluation.average_precision import PrecisionRecall
from ffs_mmdet.evaluation.bootstrap import draw_image_weights
from ffs_mmdet.evaluation.box_scores import read_scored_boxes, require_finite_scores
from ffs_mmdet.evaluation.calibration import fit_calibration, read_detection_thresholds
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.matching import find_boxes_on_unknown_objects
from ffs_mmdet.evaluation.ood_metrics import ScoreSamples, summarize_ood_metrics
from ffs_mmdet.evaluation.open_set import evaluate_mixed
from ffs_mmdet.evaluation.results import EvaluationResult, MixedSetResult
from ffs_mmdet.scores import SCORES
from ffs_mmdet.utils.errors import InputError, NothingToScoreError

PROTOCOLS = ("A", "B")


def normalize_protocol(protocol: str) -> str:
    if protocol.upper() not in PROTOCOLS:
        raise InputError(f"no protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    return protocol.upper()


def select_most_confident(
    confidence: np.ndarray, image_index: np.ndarray, image_count: int
) -> np.ndarray:
    """Mask the boxes that have their image's highest confidence."""
    max_confidence = np.zeros(image_count, confidence.dtype)
    np.maximum.at(max_confidence, image_index, confidence)
    return confidence == max_confidence[image_index]


class ScoredSet:
    """A detections file under one score, from which the OOD metrics take their samples.

    Args:
        seed: of the bootstrap. By convention 0 for inliers, and from 1 for the outlier sets.
    """

    def __init__(self, file: Detections, score: str | None, seed: int) -> None:
        self.file, self.seed = file, seed
        self.boxes = read_scored_boxes(file, score)

    @cached_property
    def image_weights(self) -> np.ndarray:
        return draw_image_weights(len(self.file), self.seed)

    def select_box_scores(self, confidence_threshold: float) -> ScoreSamples:
        """One sample per box whose objectness reaches `confidence_threshold`."""
        file, boxes = self.file, self.boxes
        if file.metadata.is_held_out:
            boxes = boxes[find_boxes_on_unknown_objects(boxes, file.read_ground_truth())]
        keep_mask = boxes.objectness >= confidence_threshold
        if not keep_mask.any():
            cause = f"the model found none on its {len(file)} images"
            if len(boxes):
                cause = (
                    f"none of {len(boxes)} reaches the confidence threshold "
                    f"{confidence_threshold:.6g}; protocol B keeps them all"
                )
            role = "outlier" if self.seed else "inlier"
            raise NothingToScoreError(f"{file.metadata.data} has no {role} boxes to score: {cause}")
        scores = require_finite_scores(boxes.outlier_score[keep_mask], file)
        return ScoreSamples(scores, boxes.image_index[keep_mask], self.image_weights)

    def select_image_scores(self, confidence_threshold: float) -> ScoreSamples:
        """One sample per image: the confidence-weighted mean score of those boxes and its best box.

        An image without boxes is the most outlying.
        """
        boxes, image_count = self.boxes, len(self.file)
        is_best = select_most_confident(boxes.confidence, boxes.image_index, image_count)
        keep_mask = is_best | (boxes.objectness >= confidence_threshold)
        keep_mask &= np.isfinite(boxes.outlier_score)
        image_index, weights = (
            boxes.image_index[keep_mask],
            boxes.confidence[keep_mask].astype(float),
        )
        weight_sums = np.bincount(image_index, weights, image_count)
        score_sums = np.bincount(image_index, weights * boxes.outlier_score[keep_mask], image_count)
        scores = np.full(image_count, np.finfo(np.float32).max, float)
        np.divide(score_sums, weight_sums, out=scores, where=weight_sums > 0)
        return ScoreSamples(scores, np.arange(image_count), self.image_weights)


def select_score_samples(
    inliers: Detections,
    outliers: Detections,
    *,
    score: str | None,
    confidence_threshold: float,
    image_level: bool = False,
) -> tuple[ScoreSamples, ScoreSamples]:
    """Return the arguments of `summarize_ood_metrics` for one pair of files."""
    select_scores = ScoredSet.select_image_scores if image_level else ScoredSet.select_box_scores
    return (
        select_scores(ScoredSet(inliers, score, seed=0), confidence_threshold),
        select_scores(ScoredSet(outliers, score, seed=1), confidence_threshold),
    )


def evaluate_with_ground_truth(
    inliers: Detections, file: Detections, score: str | None, confidence: float | None = None
) -> MixedSetResult:
    """Evaluate what prediction would report on `file` after calibrating on `inliers`."""
    thresholds = read_detection_thresholds(inliers, confidence)
    calibration = fit_calibration(inliers, score=score, thresholds=thresholds)
    return {**evaluate_mixed(file, calibration), "calibration": calibration.to_dict()}


def evaluate(
    inliers: Detections,
    outliers: Sequence[Detections] = (),
    *,
    protocol: str = "A",
    score: str | None = None,
    confidence_cut: float | None = None,
) -> EvaluationResult:
    """Compute mAP on the inliers, and the outlier metrics against each other set.

    Args:
        outliers: outlier sets and mixed sets.
        protocol: "A" scores the boxes from the best-F1 confidence threshold on; "B" scores all.
        score: by default the one that the inliers' file names.
        confidence_cut: replaces the best-F1 threshold, so that several models can share one.
    """
    protocol = normalize_protocol(protocol)
    score = SCORES.resolve_name(score) if score else None
    inlier_set, class_count = ScoredSet(inliers, score, seed=0), len(inliers.metadata.classes)
    curves = PrecisionRecall(inlier_set.boxes, inliers.read_ground_truth(), class_count)
    result: EvaluationResult = {
        **curves.summarize(inlier_set.image_weights),
        "score": score or inliers.metadata.score,
        "inliers": {"name": inliers.metadata.data, "images": len(inliers)},
        "outliers": {},
    }
    if not outliers:
        return result
    threshold = 0.0
    if protocol == "A":
        threshold = curves.compute_best_f1_threshold() if confidence_cut is None else confidence_cut
    inlier_boxes = inlier_set.select_box_scores(threshold)
    inlier_images = inlier_set.select_image_scores(threshold)
    del inlier_set, curves  # frees their memory before the next file is read
    result["protocol"], result["confidence_cut"] = protocol, threshold
    result["inliers"]["boxes"] = len(inlier_boxes.scores)
    for seed, file in enumerate(outliers, 1):
        if list(file.metadata.classes) != list(inliers.metadata.classes):
            raise InputError(f"{file.path}: has other classes than {inliers.path}")
        if file.metadata.is_mixed:
            mixed_result = evaluate_with_ground_truth(inliers, file, score, confidence_cut)
            result.setdefault("mixed", {})[file.metadata.data] = mixed_result
            continue
        outlier_set = ScoredSet(file, score, seed)
        outlier_boxes = outlier_set.select_box_scores(threshold)
        image_level = summarize_ood_metrics(
            inlier_images, outlier_set.select_image_scores(threshold)
        )
        del image_level["xi"]
        result["outliers"][file.metadata.data] = {
            "images": len(file),
            "boxes": len(outlier_boxes.scores),
            "split": file.metadata.split,
            **summarize_ood_metrics(inlier_boxes, outlier_boxes),
            "image_level": image_level,
        }
    return result
