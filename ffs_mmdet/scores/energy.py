"""The paper's test score. The class weights, temperature and Phi of training are not part of it."""

import numpy as np
from scipy.special import logsumexp

from ffs_mmdet.scores.base import Arrays, Score


def compute_energy(logits: np.ndarray) -> np.ndarray:
    """-log sum_k exp(f_k): (N, K) -> (N,)."""
    return -logsumexp(logits.astype(np.float64, copy=False), axis=1)


class Energy(Score):
    def __call__(self, boxes: Arrays) -> np.ndarray:
        return compute_energy(boxes["logits"])
