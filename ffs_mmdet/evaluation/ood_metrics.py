"""FPR95, AUROC and AUPR: how well a score separates inliers from outliers.

Inliers are the positive class, as in VOS and FFS. A sample is accepted if its score is at most xi.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ffs_mmdet.evaluation.bootstrap import compute_interval, compute_rate_interval
from ffs_mmdet.evaluation.results import OODMetrics
from ffs_mmdet.utils.errors import InputError, NothingToScoreError

ACCEPTANCE = 0.95
# The bootstrap quantizes scores to this many ranks, which moves an interval by under 0.1 points.
_MAX_RESAMPLED_LEVELS = 4096
_METRIC_NAMES = ("fpr95", "auroc", "aupr")


class ScoreSamples(NamedTuple):
    """The outlier scores of one set, per box or per image, with its bootstrap weights."""

    scores: np.ndarray  # (N,)
    image_index: np.ndarray  # (N,)
    image_weights: np.ndarray  # (images, resamples)


def compute_ood_metrics(inlier_scores: np.ndarray, outlier_scores: np.ndarray) -> dict[str, float]:
    """Return `fpr95`, `auroc` and `aupr` as fractions, and the threshold `xi`."""
    for role, scores in (("inlier", inlier_scores), ("outlier", outlier_scores)):
        if len(scores) == 0:
            raise NothingToScoreError(f"there are no {role} boxes to score")
        if not np.isfinite(scores).all():
            raise InputError(f"some {role} scores are not finite")
    all_scores = np.concatenate([inlier_scores, outlier_scores])
    levels, level_index = np.unique(all_scores, return_inverse=True)
    inlier_counts, outlier_counts = (
        np.bincount(indices, minlength=len(levels))
        for indices in np.split(level_index, [len(inlier_scores)])
    )
    *metrics, xi_index = _compute_from_counts(inlier_counts, outlier_counts)
    return dict(zip(_METRIC_NAMES, metrics, strict=True), xi=float(levels[xi_index]))


def summarize_ood_metrics(inliers: ScoreSamples, outliers: ScoreSamples) -> OODMetrics:
    """Return the metrics in percent, with their intervals."""
    measured = compute_ood_metrics(inliers.scores, outliers.scores)
    resampled = resample_ood_metrics(inliers, outliers)
    intervals = {name: compute_interval(100 * values) for name, values in resampled.items()}
    image_count = min(len(np.unique(samples.image_index)) for samples in (inliers, outliers))
    for name, (low, high) in intervals.items():
        # Under perfect separation, every resample of AUROC and AUPR is the same too.
        if name == "fpr95" or np.isclose(low, high):
            count = image_count if np.isclose(low, high) else len(outliers.scores)
            intervals[name] = compute_rate_interval(
                100 * resampled[name], 100 * measured[name], count
            )
    return {
        "fpr95": 100 * measured["fpr95"],
        "auroc": 100 * measured["auroc"],
        "aupr": 100 * measured["aupr"],
        "xi": measured["xi"],
        "intervals": intervals,
    }


def resample_ood_metrics(inliers: ScoreSamples, outliers: ScoreSamples) -> dict[str, np.ndarray]:
    """Return each metric per resample, as a fraction; NaN where one set has no sample left."""
    levels = np.unique(np.concatenate([inliers.scores, outliers.scores]))
    if len(levels) > _MAX_RESAMPLED_LEVELS:
        quantiles = np.linspace(0, 1, _MAX_RESAMPLED_LEVELS // 2)
        levels = np.union1d(
            np.quantile(inliers.scores, quantiles, method="higher"),
            np.quantile(outliers.scores, quantiles, method="higher"),
        )
    inlier_counts, outlier_counts = _count_levels(inliers, levels), _count_levels(outliers, levels)
    # One resample at a time stays in the CPU's cache.
    metrics = np.array(list(map(_compute_from_counts, inlier_counts, outlier_counts, strict=True)))
    return dict(zip(_METRIC_NAMES, metrics.T[:-1], strict=True))


def _count_levels(samples: ScoreSamples, levels: np.ndarray) -> np.ndarray:
    """Count the samples at each score level in each resample: (resamples, levels)."""
    coordinates = (np.searchsorted(levels, samples.scores), samples.image_index)
    ones = np.ones(len(samples.scores), np.float32)
    by_image = sparse.csr_array((ones, coordinates), (len(levels), len(samples.image_weights)))
    return (by_image @ samples.image_weights).T.astype(np.int64, order="C")


def _compute_from_counts(
    inlier_counts: np.ndarray, outlier_counts: np.ndarray
) -> tuple[float, float, float, int]:
    """From counts per ascending score level: FPR95, AUROC, AUPR and the level index of xi."""
    true_positives, false_positives = inlier_counts.cumsum(), outlier_counts.cumsum()
    inlier_total, outlier_total = int(true_positives[-1]), int(false_positives[-1])
    if inlier_total == 0 or outlier_total == 0:
        return np.nan, np.nan, np.nan, 0
    # xi is not interpolated. It is the level whose recall is nearest to ACCEPTANCE; ties go to the
    # highest level that does not exceed the highest inlier score.
    index = int(true_positives.searchsorted(math.ceil(ACCEPTANCE * inlier_total)))
    below, above = (int(count) for count in true_positives[[max(index - 1, 0), index]])
    if round((below + above) / inlier_total, 12) > 2 * ACCEPTANCE and index > 0:
        index -= 1
    elif above < inlier_total:
        index = int(true_positives.searchsorted(above, "right")) - 1
    twice_inverted_pairs = int(inlier_counts @ (2 * false_positives - outlier_counts))
    precision = true_positives / np.maximum(true_positives + false_positives, 1)
    return (
        int(false_positives[index]) / outlier_total,
        1 - twice_inverted_pairs / (2 * inlier_total * outlier_total),
        float((inlier_counts * precision).sum()) / inlier_total,
        index,
    )
