"""Another library's boxes of one image, recognized by their attributes without importing it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ffs_mmdet.datasets.class_matching import match_class_names
from ffs_mmdet.inference.box_sources import validate_overlap
from ffs_mmdet.storage.class_numbering import read_class_numbering
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, BoxPredictions
from ffs_mmdet.structures.datasets import ImageSize
from ffs_mmdet.utils.errors import InputError

_EXPECTED = (
    "boxes must be an (N, 4) array of left, top, right and bottom, a supervision.Detections or "
    "one image's Ultralytics result"
)


class _Attributes(NamedTuple):
    corners: object
    confidence: object = None
    class_indices: object = None
    class_names: Sequence[str] | None = None  # one per box
    shape: Sequence[int] | None = None  # the height and width of the detector's image


def convert_box_object(boxes: object, model: ModelDirectory, size: ImageSize) -> BoxPredictions:
    """Keep the order. A box has UNKNOWN_LABEL if it has none of the model's classes."""
    try:
        attributes = _read_attributes(boxes)
        corners = _to_array(attributes.corners)
        corners = corners.reshape(0, 4) if corners.size == 0 else corners
        if corners.shape[1:] != (4,):
            raise ValueError(f"the shape is {corners.shape}")
        confidence = np.ones(len(corners), np.float32)
        if attributes.confidence is not None:
            confidence = _to_array(attributes.confidence).reshape(len(corners))
        labels = _resolve_labels(attributes, model, len(corners)).reshape(len(corners))
    except (TypeError, ValueError, LookupError) as error:
        raise InputError(f"{_EXPECTED}, got {type(boxes).__name__}: {error}") from error
    if attributes.shape is not None and (detected_size := tuple(attributes.shape[1::-1])) != size:
        raise InputError(f"boxes: are of an image of size {detected_size}, but image has {size}")
    is_valid = np.isfinite(corners).all(axis=1) & (corners[:, 2:] >= corners[:, :2]).all(axis=1)
    if not is_valid.all():
        raise InputError(f"boxes: {corners[~is_valid][0].tolist()} is not left, top, right, bottom")
    if len(corners) and corners.max() <= 1:
        raise InputError("boxes: every coordinate is within 0 to 1, but must be in pixels")
    validate_overlap(corners, size, "boxes")
    return BoxPredictions(box=corners, label=labels, confidence=confidence)


def _read_attributes(boxes: object) -> _Attributes:
    # Ultralytics returns a list, with one result per image.
    if isinstance(boxes, list) and boxes and hasattr(boxes[0], "orig_shape"):
        if len(boxes) > 1:
            raise ValueError(f"it has the results of {len(boxes)} images")
        boxes = boxes[0]
    names: Mapping[int, str] | None = getattr(boxes, "names", None)
    if hasattr(boxes, "orig_shape") and hasattr(boxes, "boxes"):
        # A model of oriented boxes fills `obb`, whose `xyxy` encloses them.
        boxes = getattr(boxes, "obb", None) if boxes.boxes is None else boxes.boxes
        if boxes is None:
            raise ValueError("it is not the result of a detector")
    if not hasattr(boxes, "xyxy"):
        return _Attributes(boxes)
    if hasattr(boxes, "cls") and hasattr(boxes, "conf"):
        class_names = [names[int(index)] for index in _to_array(boxes.cls)] if names else None
        shape = getattr(boxes, "orig_shape", None)
        return _Attributes(boxes.xyxy, boxes.conf, boxes.cls, class_names, shape)
    return _Attributes(
        boxes.xyxy,
        getattr(boxes, "confidence", None),
        getattr(boxes, "class_id", None),
        getattr(boxes, "data", {}).get("class_name"),
    )


def _resolve_labels(attributes: _Attributes, model: ModelDirectory, box_count: int) -> np.ndarray:
    if attributes.class_names is not None:
        return np.array(match_class_names(map(str, attributes.class_names), model.classes), int)
    if attributes.class_indices is None:
        return np.full(box_count, UNKNOWN_LABEL)
    names = read_class_numbering(model).names_by_index
    labels = dict(enumerate(match_class_names(names, model.classes)))
    indices = _to_array(attributes.class_indices)
    return np.array([labels.get(int(index), UNKNOWN_LABEL) for index in indices], int)


def _to_array(values: object) -> np.ndarray:
    """`tolist` also reads a tensor that is on a GPU, has a gradient or is bfloat16."""
    return np.array(values.tolist() if hasattr(values, "tolist") else values, np.float32)
