"""What the predictor requires of a detector, and the capabilities that some scores add to that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import ImageRecord, ImageSize


class DetectorBackend(Protocol):
    classes: tuple[str, ...]
    columns: frozenset[str]  # the optional arrays of its predictions

    def predict_boxes(self, images: Sequence[np.ndarray]) -> list[BoxPredictions]:
        """Return one record per RGB image of shape (height, width, 3), most confident box first."""
        ...


class BoxSource(Protocol):
    """Boxes that exist already, and replace those of a model's detector."""

    has_confidence: bool  # if not, each box has the confidence 1

    def get_boxes(self, path: Path, size: ImageSize, frame: int | None = None) -> BoxPredictions:
        """Return the boxes of an image or of a video's frame, most confident box first."""
        ...


@dataclass(frozen=True)
class Detection:
    """One reported box. Its fields are the keys of `predictions.json`."""

    bbox: tuple[float, ...]  # left, top, width and height, in pixels
    category_id: int
    category: str  # for an unknown object, the likeliest known class
    score: float  # the confidence of `category`; for an unknown box of `dinov2`, its quality
    outlier_score: float
    unknown: bool
    proposal: bool = False  # an unknown object that no detection of a known class overlaps


class FlowState(NamedTuple):
    settings: Mapping[str, int | str]  # keyword arguments of `Flow`
    weights: Mapping[str, np.ndarray]


@runtime_checkable
class HasClassifier(Protocol):
    def get_classifier(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight (K, D) and bias (K,) that map `features` to foreground logits."""
        ...


@runtime_checkable
class HasFlow(Protocol):
    def get_flow(self) -> FlowState | None:
        """Return the flow that the detector was trained with, if there was one."""
        ...


@runtime_checkable
class HasShortcuts(Protocol):
    """SAFE's features: the outputs of the backbone's shortcut layers, pooled under each box."""

    def extract_shortcuts(
        self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
    ) -> np.ndarray:
        """Return one row per box, image after image."""
        ...

    def extract_attacked_shortcuts(
        self, images: Sequence[ImageRecord], boxes: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return those rows before and after an adversarial attack on each labeled image."""
        ...
