"""Metrics that use ground truth, on images that mix known and unknown objects.

They take image `weights` (images, samples), which say how often each sample contains each image,
and return one value per sample: NaN where it is undefined. See docs/evaluation.md.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from ffs_mmdet.evaluation.average_precision import PrecisionRecall, interpolate_precision
from ffs_mmdet.evaluation.bootstrap import (
    compute_interval,
    compute_rate_interval,
    draw_image_weights,
    prepend_original_sample,
)
from ffs_mmdet.evaluation.box_scores import read_scored_boxes, require_finite_scores
from ffs_mmdet.evaluation.calibration import Calibration
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.matching import (
    NO_MATCH,
    gather_matched,
    match_boxes,
    select_best_per_object,
)
from ffs_mmdet.evaluation.postprocessing import (
    find_duplicate_unknowns,
    flag_unknown,
    select_detections,
)
from ffs_mmdet.evaluation.results import MixedSetResult
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, Boxes, FlaggedBoxes, GroundTruth
from ffs_mmdet.utils.errors import NothingToScoreError

WILDERNESS_RECALL = 0.8
# These metrics count boxes; all others are fractions.
COUNT_METRICS = ("a_ose", "a_ose_beside_known")


@dataclass(frozen=True)
class OpenSetMatches:
    """Reported boxes matched to the ground truth. Each property has one value per box."""

    boxes: FlaggedBoxes
    ground_truth: GroundTruth

    @cached_property
    def reported_label(self) -> np.ndarray:
        """The label after rejection."""
        return np.where(self.boxes.unknown, UNKNOWN_LABEL, self.boxes.label)

    @cached_property
    def duplicate(self) -> np.ndarray:
        """Prediction drops these. They stay here, for the metrics before rejection."""
        return find_duplicate_unknowns(self.boxes)

    @cached_property
    def matched_object(self) -> np.ndarray:
        """The index of the best object with the reported label, or NO_MATCH."""
        matches = match_boxes(replace(self.boxes, label=self.reported_label), self.ground_truth)
        return np.where(self.duplicate, NO_MATCH, matches)

    @cached_property
    def ignored(self) -> np.ndarray:
        return self.duplicate | gather_matched(self.ground_truth.crowd, self.matched_object)

    @cached_property
    def true_positive(self) -> np.ndarray:
        is_best = select_best_per_object(self.matched_object, self.boxes.reported_confidence)
        return is_best & ~self.ignored

    @cached_property
    def matched_unknown_object(self) -> np.ndarray:
        """The index of the best unknown object, whatever the box's label, or NO_MATCH."""
        labels = np.full(len(self.boxes), UNKNOWN_LABEL)
        return match_boxes(replace(self.boxes, label=labels), self.ground_truth)

    @cached_property
    def on_unknown_object(self) -> np.ndarray:
        return gather_matched(~self.ground_truth.crowd, self.matched_unknown_object)

    @cached_property
    def correct_before_rejection(self) -> np.ndarray:
        """A true positive of a known class, before boxes are relabeled as unknown."""
        matches = match_boxes(self.boxes, self.ground_truth)
        matches[self.boxes.proposal] = NO_MATCH
        is_best = select_best_per_object(matches, self.boxes.confidence)
        return is_best & gather_matched(~self.ground_truth.crowd, matches)

    def select_objects(self, label: int) -> np.ndarray:
        """Mask the ground-truth objects of `label` that are no crowd regions."""
        return (self.ground_truth.label == label) & ~self.ground_truth.crowd

    def rank_boxes(self, label: int) -> np.ndarray:
        """Return the indices of the boxes reported as `label`, most confident first."""
        rows = np.flatnonzero((self.reported_label == label) & ~self.ignored)
        return rows[np.argsort(-self.boxes.reported_confidence[rows], kind="stable")]


def match_open_set(file: Detections, calibration: Calibration) -> OpenSetMatches:
    """Match the boxes that prediction would report under `calibration`."""
    boxes = read_scored_boxes(file, calibration.score, proposals=True)
    boxes = boxes[select_detections(boxes, calibration.detection_thresholds)]
    require_finite_scores(boxes.outlier_score, file)
    return OpenSetMatches(flag_unknown(boxes, calibration.threshold), file.read_ground_truth())


def compute_open_set_metrics(matches: OpenSetMatches, weights: np.ndarray) -> dict[str, np.ndarray]:
    boxes, objects, unknown = matches.boxes, matches.ground_truth, matches.boxes.unknown

    def count_rows(mask: np.ndarray, records: Boxes = boxes) -> np.ndarray:
        return np.bincount(records.image_index[mask], minlength=len(weights)) @ weights

    open_set_error = matches.on_unknown_object & ~unknown
    correct = matches.correct_before_rejection
    unknown_objects = matches.select_objects(UNKNOWN_LABEL)
    unknown_count = count_rows(unknown_objects, objects)
    recalled_count = count_rows(matches.true_positive & unknown)
    reported_count = count_rows(unknown & ~matches.ignored)
    images_with_known = objects.image_index[objects.label != UNKNOWN_LABEL]
    beside_known = np.isin(boxes.image_index, images_with_known)
    matched_by_detection = np.isin(
        np.arange(len(objects)), matches.matched_object[unknown & ~boxes.proposal]
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "a_ose": count_rows(open_set_error),
            "a_ose_beside_known": count_rows(open_set_error & beside_known),
            "n_ose": count_rows(open_set_error) / unknown_count,
            "wilderness_impact": _compute_wilderness_impact(matches, weights),
            "unknown_recall": recalled_count / unknown_count,
            "unknown_recall_without_proposals": (
                count_rows(matched_by_detection & unknown_objects, objects) / unknown_count
            ),
            "unknown_precision": recalled_count / reported_count,
            "unknown_f1": 2 * recalled_count / (unknown_count + reported_count),
            "unknown_ap": _sum_unknown_precision(matches, weights) / unknown_count,
            "known_accepted": count_rows(correct & ~unknown) / count_rows(correct),
        }


def _compute_wilderness_impact(matches: OpenSetMatches, weights: np.ndarray) -> np.ndarray:
    error_count, box_count = np.zeros((2, weights.shape[1]))
    for label in np.setdiff1d(matches.reported_label, [UNKNOWN_LABEL]):
        if len(rows := matches.rank_boxes(label)) == 0:
            continue
        box_weights = weights[matches.boxes.image_index[rows]]
        object_images = matches.ground_truth.image_index[matches.select_objects(label)]
        object_count = weights[object_images].sum(axis=0)
        true_counts = (box_weights * matches.true_positive[rows, None]).cumsum(axis=0)
        recall = true_counts / np.maximum(object_count, 1)
        distance = np.where(box_weights > 0, np.abs(recall - WILDERNESS_RECALL).round(6), np.inf)
        # Count the boxes down to the first rank whose recall is nearest to WILDERNESS_RECALL.
        is_counted = np.arange(len(rows))[:, None] <= distance.argmin(axis=0)
        counted_weights = box_weights * is_counted * (object_count > 0)
        error_count += matches.on_unknown_object[rows] @ counted_weights
        box_count += counted_weights.sum(axis=0)
    return error_count / box_count


def _sum_unknown_precision(matches: OpenSetMatches, weights: np.ndarray) -> np.ndarray:
    """VOC's all-point AP of the unknown class, times the number of unknown objects."""
    rows = matches.rank_boxes(UNKNOWN_LABEL)
    box_weights = weights[matches.boxes.image_index[rows]]
    true_weights = box_weights * matches.true_positive[rows, None]
    precision = interpolate_precision(true_weights.cumsum(axis=0), box_weights.cumsum(axis=0))
    return (true_weights * precision).sum(axis=0)


def evaluate_mixed(file: Detections, calibration: Calibration) -> MixedSetResult:
    matches, weights = match_open_set(file, calibration), draw_image_weights(len(file), seed=0)
    boxes, objects = matches.boxes, matches.ground_truth
    unknown_count = int(matches.select_objects(UNKNOWN_LABEL).sum())
    if unknown_count == 0:
        raise NothingToScoreError(f"{file.metadata.data}: has no labeled unknown object")
    denominators = {
        "unknown_recall": unknown_count,
        "unknown_recall_without_proposals": unknown_count,
        "unknown_precision": int((boxes.unknown & ~matches.ignored).sum()),
        "known_accepted": int(matches.correct_before_rejection.sum()),
    }
    values: dict[str, float | None] = {}
    intervals: dict[str, list[float] | None] = {}
    for name, samples in compute_open_set_metrics(
        matches, prepend_original_sample(weights)
    ).items():
        samples = samples.astype(float) * (1 if name in COUNT_METRICS else 100)
        is_defined = np.isfinite(samples[0])
        values[name] = float(samples[0]) if is_defined else None
        intervals[name] = compute_interval(samples) if is_defined else None
        if is_defined and name in denominators:
            intervals[name] = compute_rate_interval(samples, samples[0], denominators[name])
    has_known_objects = ((objects.label != UNKNOWN_LABEL) & ~objects.crowd).any()
    for name, mask in (("map_before", ~boxes.proposal), ("map_after", ~boxes.unknown)):
        values[name] = intervals[name] = None
        if has_known_objects:
            curves = PrecisionRecall(boxes[mask], objects, len(file.metadata.classes))
            summary = curves.summarize(weights)
            values[name], intervals[name] = summary["map"], summary["intervals"]["map"]
    values |= {name: round(values[name] or 0) for name in COUNT_METRICS}
    result = {
        "images": len(file),
        "unknown_objects": unknown_count,
        **values,
        "intervals": intervals,
    }
    return cast(MixedSetResult, result)
