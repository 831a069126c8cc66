"""Maximum softmax probability (Hendrycks and Gimpel, ICLR 2017): 1 - max_k softmax(f)_k."""

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score
from ffs_mmdet.scores.energy import compute_energy


class MSP(Score):
    def __call__(self, boxes: Arrays) -> np.ndarray:
        return -np.expm1(boxes["logits"].max(axis=1) + compute_energy(boxes["logits"]))
