"""ReAct (Sun et al., NeurIPS 2021): the energy of features that are clipped at a percentile."""

from typing import ClassVar

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData
from ffs_mmdet.scores.energy import compute_energy


class ReAct(Score):
    needs = ("features",)
    percentile: ClassVar[float] = 90
    # Published: False, on pooled features. Nine in ten RoI features can be zero, and so the cap.
    excludes_zeros: ClassVar[bool] = True

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        values = data.boxes["features"]
        if cls.excludes_zeros and values.any():
            values = values[values != 0]
        return {**data.classifier, "cap": np.percentile(values, [cls.percentile])}

    def __call__(self, boxes: Arrays) -> np.ndarray:
        clipped = np.minimum(boxes["features"], self.state["cap"])
        return compute_energy(clipped @ self.state["weight"].T + self.state["bias"])
