"""Max logit (Hendrycks et al., ICML 2022): -max_k f_k."""

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score


class MaxLogit(Score):
    def __call__(self, boxes: Arrays) -> np.ndarray:
        return -boxes["logits"].max(axis=1)
