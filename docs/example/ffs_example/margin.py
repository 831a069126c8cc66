import numpy as np

from ffs_mmdet.scores import SCORES, Arrays, Score


@SCORES.register("margin")
class Margin(Score):
    """The second-highest logit minus the highest."""

    needs = ("logits",)

    def __call__(self, boxes: Arrays) -> np.ndarray:
        logits = np.sort(boxes["logits"], axis=1)
        return logits[:, -2] - logits[:, -1]
