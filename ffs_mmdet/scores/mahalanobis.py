"""Mahalanobis (Lee et al., NeurIPS 2018): the squared distance to the nearest class mean."""

from typing import ClassVar

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData, normalize_rows


def fit_whitening(features: np.ndarray, labels: np.ndarray, ridge: float) -> Arrays:
    """Return the `whitening` (D, D) of the tied covariance, and the whitened class `means`."""
    classes, class_index = np.unique(labels, return_inverse=True)
    means = np.stack([features[labels == label].mean(axis=0, dtype=float) for label in classes])
    residuals = features - means[class_index]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening = axes / np.sqrt(variances + ridge * (variances.mean() or 1))
    return {"whitening": whitening.astype(np.float32), "means": means @ whitening}


def compute_nearest_class_distance(features: np.ndarray, state: Arrays) -> np.ndarray:
    from scipy.spatial.distance import cdist

    return cdist(features @ state["whitening"], state["means"], "sqeuclidean").min(axis=1)


class Mahalanobis(Score):
    needs = ("features",)
    # Relative to the mean variance. Without it, a constant feature would get an infinite weight.
    ridge: ClassVar[float] = 1.0
    # Published: False; True is Mahalanobis++ (Müller and Hein, ICML 2025). Outliers have shorter
    # RoI features than inliers, and so would have smaller distances.
    unit_length: ClassVar[bool] = True

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        features = data.boxes["features"]
        features = normalize_rows(features) if cls.unit_length else features
        state = fit_whitening(features, data.boxes["label"], cls.ridge)
        return {**state, "unit_length": np.array([cls.unit_length])}

    def __call__(self, boxes: Arrays) -> np.ndarray:
        features = boxes["features"]
        features = normalize_rows(features) if self.state.get("unit_length") else features
        return compute_nearest_class_distance(features, self.state)
