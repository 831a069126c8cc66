import json
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from ffs_mmdet.backends import BACKENDS
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.boxes import BoxPredictions


@BACKENDS.register("threshold")
class ThresholdBackend:
    """Finds bright regions, and classifies each by the fraction of its box that it fills."""

    columns = frozenset({"logits"})

    def __init__(self, model: ModelDirectory) -> None:
        self.classes = model.classes
        settings = json.loads((model.path / "checkpoint.json").read_bytes())
        self.brightness, self.fill_fractions = settings["brightness"], settings["fill_fractions"]

    def predict_boxes(self, images: Sequence[np.ndarray]) -> list[BoxPredictions]:
        return [self._detect(image.max(axis=2) > self.brightness) for image in images]

    def _detect(self, mask: np.ndarray) -> BoxPredictions:
        regions = ndimage.find_objects(ndimage.label(mask)[0])
        corners = [(x.start, y.start, x.stop, y.stop) for y, x in regions]
        fill_fractions = np.array([mask[region].mean() for region in regions])
        logits = 4 - 20 * np.abs(fill_fractions[:, None] - self.fill_fractions)
        return BoxPredictions(
            box=np.array(corners, np.float32).reshape(-1, 4),
            label=logits.argmax(axis=1),
            confidence=special.expit(logits.max(axis=1)),
            columns={"logits": logits},
        )
