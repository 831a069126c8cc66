"""The base class of scores, and the data that one can be fitted on.

Shapes: N boxes, K classes, D the width of a feature.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar, Protocol

import numpy as np

from ffs_mmdet.structures.backend import FlowState

type Arrays = Mapping[str, np.ndarray]

_ROW_BATCH_SIZE = 512


class TrainingData(Protocol):
    """A sample of a model's training objects. Each property is computed on first use."""

    device: str | None  # for a score that trains a network; None is the default device

    @property
    def boxes(self) -> Arrays:
        """The most confident correct detection of each object: `features`, `logits`, `label`."""

    @property
    def objects(self) -> Arrays:
        """The labeled objects, detected or not: `embeddings` and `label`."""

    @property
    def class_counts(self) -> np.ndarray:
        """The number of labeled objects of each class before sampling, (K,)."""

    @property
    def shortcuts(self) -> tuple[np.ndarray, np.ndarray]:
        """SAFE's features of correct detections, on the clean and on the attacked images."""

    @property
    def classifier(self) -> Arrays:
        """The `weight` (K, D) and `bias` (K,) that map a feature to its foreground logits."""

    @property
    def trained_flow(self) -> FlowState | None:
        """The flow that the model was trained with, if there was one."""


class Score:
    """Subclass this, implement `__call__`, and register it in `SCORES`."""

    # The columns that it reads. `logits` has the K foreground logits alone.
    needs: ClassVar[tuple[str, ...]] = ("logits",)
    # Whether its features were pretrained on data other than the inliers. Tables mark that.
    outside_pretraining: ClassVar[bool] = False
    # The predictor's device, for a score that computes with torch. None is the default device.
    device: str | None = "cpu"

    def __init__(self, state: Arrays | None = None) -> None:
        self.state = state or {}

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        """Compute `state` from inliers alone."""
        return {}

    @classmethod
    def needs_fitting(cls) -> bool:
        return cls.fit.__func__ is not Score.fit.__func__  # type: ignore[attr-defined]

    def __call__(self, boxes: Arrays) -> np.ndarray:
        """Return one score per box, (N,)."""
        raise NotImplementedError


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length."""
    rows = rows.astype(np.float32)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


def apply_in_batches(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Bound the memory of a `function` that compares each row with all training rows."""
    batches = np.split(rows, range(_ROW_BATCH_SIZE, len(rows), _ROW_BATCH_SIZE))
    return np.concatenate([function(batch) for batch in batches])
