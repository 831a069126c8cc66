"""kNN (Sun et al., ICML 2022): the distance to the k-th nearest unit-length training feature."""

from typing import ClassVar

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData, apply_in_batches, normalize_rows

# A stored state without `k` has this one.
PUBLISHED_NEIGHBOR_COUNT = 50


class KNN(Score):
    needs = ("features",)
    neighbor_count: ClassVar[int] = 1

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        return {"bank": normalize_rows(data.boxes["features"]), "k": np.array([cls.neighbor_count])}

    def __call__(self, boxes: Arrays) -> np.ndarray:
        training_features = self.state["bank"]
        (k,) = np.minimum(self.state.get("k", [PUBLISHED_NEIGHBOR_COUNT]), len(training_features))

        def compute_kth_similarity(features: np.ndarray) -> np.ndarray:
            # A view would keep the whole similarity matrix in memory.
            return np.partition(features @ training_features.T, -k, axis=1)[:, -k].copy()

        similarities = apply_in_batches(compute_kth_similarity, normalize_rows(boxes["features"]))
        return np.sqrt((2 - 2 * similarities).clip(min=0))
