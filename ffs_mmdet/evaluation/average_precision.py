"""COCO's mAP, and the best-F1 confidence threshold that comes from the same curves."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ffs_mmdet.evaluation.bootstrap import compute_interval
from ffs_mmdet.evaluation.matching import IOU_THRESHOLDS, match_like_coco
from ffs_mmdet.evaluation.results import AveragePrecision
from ffs_mmdet.structures.boxes import BoxPredictions, GroundTruth
from ffs_mmdet.utils.errors import NothingToScoreError

RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class _RankedClass:
    """One class's boxes, most confident first."""

    image_index: np.ndarray
    confidence: np.ndarray
    true_positive: np.ndarray  # (thresholds, boxes)
    ignored: np.ndarray  # (thresholds, boxes)
    object_image_index: np.ndarray

    def compute_curves(self) -> tuple[np.ndarray, np.ndarray]:
        """Precision and confidence at each IoU threshold and recall; 0 at unreached recalls."""
        precision, confidence = np.zeros((2, len(IOU_THRESHOLDS), len(RECALLS)))
        for threshold, true_positive in enumerate(self.true_positive):
            # Precision peaks at true positives, and recall 0 is read at the first box.
            first_box = np.arange(min(1, len(true_positive)))
            ranks = np.union1d(np.flatnonzero(true_positive), first_box)
            true_counts = true_positive[ranks].cumsum()
            ignored_counts = np.searchsorted(
                np.flatnonzero(self.ignored[threshold]), ranks, "right"
            )
            envelope = interpolate_precision(true_counts, ranks + 1 - ignored_counts)
            points = np.searchsorted(true_counts / len(self.object_image_index), RECALLS)
            points = points[points < len(ranks)]
            precision[threshold, : len(points)] = envelope[points]
            confidence[threshold, : len(points)] = self.confidence[ranks[points]]
        return precision, confidence

    def resample(self, weights: np.ndarray) -> np.ndarray:
        """AP (thresholds, resamples) under image `weights` (images, resamples)."""
        object_counts = weights[self.object_image_index].sum(axis=0)
        average_precision = np.zeros((len(IOU_THRESHOLDS), weights.shape[1]))
        matched = np.flatnonzero((self.true_positive | self.ignored).any(axis=0))
        if len(matched):
            # Row i sums the boxes after matched box i - 1, up to and including matched box i.
            pointers = np.concatenate([[0], matched + 1])
            segments = sparse.csr_array(
                (np.ones(pointers[-1], np.float32), self.image_index[: pointers[-1]], pointers),
                shape=(len(matched), len(weights)),
            )
            box_counts = (segments @ weights).cumsum(axis=0)
            box_weights = weights[self.image_index[matched]]
            for threshold, true_positive in enumerate(self.true_positive[:, matched]):
                if not true_positive.any():
                    continue
                ignored = self.ignored[threshold, matched]
                ignored_counts = np.vstack(
                    [np.zeros_like(box_weights[:1]), box_weights[ignored].cumsum(axis=0)]
                )
                average_precision[threshold] = _integrate_precision(
                    box_weights[true_positive].cumsum(axis=0),
                    box_counts[true_positive] - ignored_counts[ignored.cumsum()[true_positive]],
                    object_counts,
                )
        return np.where(object_counts > 0, average_precision, np.nan)


def interpolate_precision(true_counts: np.ndarray, box_counts: np.ndarray) -> np.ndarray:
    """From cumulative counts along axis 0: the highest precision at each rank or a later one."""
    precision = true_counts / np.maximum(box_counts, 1)
    return np.maximum.accumulate(precision[::-1], axis=0)[::-1]


def _integrate_precision(
    true_counts: np.ndarray, box_counts: np.ndarray, object_counts: np.ndarray
) -> np.ndarray:
    reached_points = np.floor(true_counts * 100 / np.maximum(object_counts, 1)) + 1
    new_points = np.diff(reached_points, axis=0, prepend=np.float32(0))
    envelope = interpolate_precision(true_counts, box_counts)
    return np.einsum("ij,ij->j", envelope, new_points) / len(RECALLS)


class PrecisionRecall:
    """The precision-recall curves of the classes that have objects."""

    def __init__(self, boxes: BoxPredictions, ground_truth: GroundTruth, class_count: int) -> None:
        evaluated, true_positive, ignored = match_like_coco(boxes, ground_truth)
        order = np.lexsort((-boxes.confidence, boxes.label))
        order = order[evaluated[order]]
        class_starts = np.searchsorted(boxes.label[order], np.arange(class_count + 1))
        self._classes = []
        for label in range(class_count):
            rows = order[class_starts[label] : class_starts[label + 1]]
            object_mask = (ground_truth.label == label) & ~ground_truth.crowd
            if object_mask.any():
                self._classes.append(
                    _RankedClass(
                        image_index=boxes.image_index[rows],
                        confidence=boxes.confidence[rows],
                        true_positive=true_positive[:, rows],
                        ignored=ignored[:, rows],
                        object_image_index=ground_truth.image_index[object_mask],
                    )
                )
        if not self._classes:
            raise NothingToScoreError("the inlier images have no objects, so mAP is undefined")
        curves = [ranked_class.compute_curves() for ranked_class in self._classes]
        # Both have the shape (classes, thresholds, recalls).
        self._precision, self._confidence = map(np.stack, zip(*curves, strict=True))

    @property
    def ap_by_threshold(self) -> np.ndarray:
        """AP at each of `IOU_THRESHOLDS`: AP50 comes first, and the mean is mAP."""
        return self._precision.mean(axis=(0, 2))

    def resample(self, weights: np.ndarray) -> np.ndarray:
        """`ap_by_threshold` (thresholds, resamples), for the resamples that contain an object."""
        by_class = np.stack([ranked_class.resample(weights) for ranked_class in self._classes])
        has_objects = ~np.isnan(by_class[:, 0]).all(axis=0)
        return np.nanmean(by_class[..., has_objects], axis=0)

    def summarize(self, weights: np.ndarray) -> AveragePrecision:
        measured, resampled = 100 * self.ap_by_threshold, 100 * self.resample(weights)
        # Repeated boxes bias COCO's interpolated precision upward, so center on the measured value.
        resampled = (resampled + (measured - resampled.mean(axis=1))[:, None]).clip(0, 100)
        return {
            "map": float(measured.mean()),
            "ap50": float(measured[0]),
            "intervals": {
                "map": compute_interval(resampled.mean(axis=0)),
                "ap50": compute_interval(resampled[0]),
            },
        }

    def compute_best_f1_threshold(self) -> float:
        """The mean, over classes, of the confidence at which the class's F1 is highest."""
        precision = self._precision.mean(axis=1)
        f1 = 2 * precision * RECALLS / np.maximum(precision + RECALLS, np.finfo(float).tiny)
        thresholds = self._confidence.mean(axis=1)[np.arange(len(f1)), f1.argmax(axis=1)]
        if not thresholds.any():
            raise NothingToScoreError(
                "the model found no boxes on the inlier images, so there are no inliers to score"
            )
        # The mean of equal confidences can round above them, which would exclude every box.
        threshold = min(thresholds[thresholds > 0].mean(), self._confidence.max())
        # The shortest decimal that equals it in float32, the precision of stored confidences.
        return float(str(np.float32(threshold)))
