"""ViM (Wang et al., CVPR 2022): the energy, plus the feature's norm outside its main subspace."""

from typing import ClassVar

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData, normalize_rows
from ffs_mmdet.scores.energy import compute_energy


class ViM(Score):
    needs = ("features", "logits")
    # Of the dimensions. Published: about 0.5, which leaves mostly inactive units as the residual.
    principal_fraction: ClassVar[float] = 0.25
    # Published: False. Outliers have shorter RoI features than inliers, and so shorter residuals.
    unit_length: ClassVar[bool] = True

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        origin = -np.linalg.pinv(data.classifier["weight"]) @ data.classifier["bias"]
        features = data.boxes["features"].astype(float) - origin
        # With fewer boxes than dimensions, a larger subspace would leave no residual to scale by.
        principal_dim = int(cls.principal_fraction * min(features.shape))
        _, eigenvectors = np.linalg.eigh(features.T @ features)
        residual_basis = eigenvectors[:, : features.shape[1] - principal_dim]
        # The highest logit of a sigmoid head can be negative.
        mean_max_logit = abs(data.boxes["logits"].max(axis=1).mean())
        features = normalize_rows(features) if cls.unit_length else features
        scale = mean_max_logit / np.linalg.norm(features @ residual_basis, axis=1).mean()
        return {
            "origin": origin,
            "rest": (scale * residual_basis).astype(np.float32),
            "unit_length": np.array([cls.unit_length]),
        }

    def __call__(self, boxes: Arrays) -> np.ndarray:
        features = boxes["features"] - self.state["origin"]
        features = normalize_rows(features) if self.state.get("unit_length") else features
        residuals = features @ self.state["rest"]
        return np.linalg.norm(residuals, axis=1) + compute_energy(boxes["logits"])
