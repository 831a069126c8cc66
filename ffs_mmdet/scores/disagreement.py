"""The Situation Monitor's score of a box (Eq. 7 of its supplement), from DBEA's two heads."""

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score


class Disagreement(Score):
    """sqrt(sqrt(dx^2 + dy^2)) * (dw^2 + dh^2) / sqrt(confidence), with `box_gaps` (N, 4)."""

    needs = ("box_gaps", "confidence")

    def __call__(self, boxes: Arrays) -> np.ndarray:
        dx, dy, dw, dh = boxes["box_gaps"].T.astype(np.float64)
        return np.sqrt(np.hypot(dx, dy)) * (dw**2 + dh**2) / np.sqrt(boxes["confidence"])
