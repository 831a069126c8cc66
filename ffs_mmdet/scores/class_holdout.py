"""Cross-validation of outlier scores on inliers alone: known classes serve as outliers in turn."""

from collections.abc import Callable

import numpy as np

# These bound the time, whatever the size of the dataset.
MAX_OBJECTS, MAX_CLASSES, CLASS_FOLD_COUNT = 1000, 40, 5
# With fewer objects, the upper quantiles of the inlier scores are mostly noise.
MIN_OBJECTS, MIN_OBJECTS_PER_CLASS = 100, 10
# Averaging over these gives a less noisy estimate than FPR95 itself.
_ACCEPTANCE_RATES = np.linspace(0.9, 0.99, 10)

# Maps training rows and test rows to the (C, test rows) scores of C candidates.
type FitAndScore = Callable[[np.ndarray, np.ndarray], np.ndarray]


def estimate_false_positive_rates(
    labels: np.ndarray, fit_and_score: FitAndScore
) -> np.ndarray | None:
    """Return per candidate the fraction of held-out classes' objects that it accepts, (C,).

    Each fold fits on one half of the remaining classes' objects, and tests on the other half of
    all classes. Returns None if `labels` has too few classes or objects.
    """
    class_rows = _sample_class_rows(labels)
    if len(class_rows) < 2 or sum(map(len, class_rows)) < MIN_OBJECTS:
        return None
    # The objects of one image are adjacent, so contiguous halves rarely share an image.
    class_halves = [np.array_split(rows, 2) for rows in class_rows]
    first_half, second_half = map(np.concatenate, zip(*class_halves, strict=True))
    classes = labels[[rows[0] for rows in class_rows]]
    acceptances = []
    for fold in range(min(CLASS_FOLD_COUNT, len(classes))):
        is_held_out = np.isin(labels, classes[fold::CLASS_FOLD_COUNT])
        for training_rows, test_rows in ((first_half, second_half), (second_half, first_half)):
            scores = fit_and_score(training_rows[~is_held_out[training_rows]], test_rows)
            is_outlier = is_held_out[test_rows]
            thresholds = np.quantile(scores[:, ~is_outlier], _ACCEPTANCE_RATES, axis=1)
            acceptances.append((scores[:, is_outlier] <= thresholds[..., None]).mean(axis=0))
    return np.hstack(acceptances).mean(axis=1)


def _sample_class_rows(labels: np.ndarray) -> list[np.ndarray]:
    """Return the first rows of each of the largest classes."""
    classes, counts = np.unique(labels, return_counts=True)
    largest = np.sort(np.argsort(-counts, kind="stable")[:MAX_CLASSES])
    classes = classes[largest[counts[largest] >= MIN_OBJECTS_PER_CLASS]]
    return [np.flatnonzero(labels == label)[: MAX_OBJECTS // len(classes)] for label in classes]
