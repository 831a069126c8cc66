"""The verifier plus the detector's energy, which also sees the image around the crop.

The verifier samples equally many objects per class. A prior adds that a box of a frequent class,
such as a person, is less likely to be an outlier.
"""

import numpy as np

from ffs_mmdet.scores.base import Arrays, TrainingData
from ffs_mmdet.scores.energy import compute_energy
from ffs_mmdet.scores.verifier import Verifier

# Chosen for the DINOv2 detector on the tuning images. Stored thresholds depend on them.
ENERGY_WEIGHT, PRIOR_WEIGHT = 0.25, 0.2


class VerifierEnergy(Verifier):
    needs = ("embeddings", "logits")

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        counts = data.class_counts
        # Without the lower bound, most objects of a very rare class would be flagged.
        return {**super().fit(data), "log_prior": np.log(np.maximum(counts / counts.mean(), 1))}

    def __call__(self, boxes: Arrays) -> np.ndarray:
        logits = boxes["logits"]
        log_prior = self.state["log_prior"][logits.argmax(axis=1)]
        energy = compute_energy(logits)
        return super().__call__(boxes) + ENERGY_WEIGHT * energy - PRIOR_WEIGHT * log_prior
