"""A detections file reduced to what the tables read, so that a study fits in a repository."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ffs_mmdet.evaluation.box_scores import (
    PRECOMPUTED_SCORE_COLUMN,
    get_score_column,
    read_scored_boxes,
)
from ffs_mmdet.evaluation.detections import Detections, write_detections
from ffs_mmdet.evaluation.matching import match_like_coco
from ffs_mmdet.evaluation.postprocessing import DetectionThresholds, select_detections
from ffs_mmdet.evaluation.protocols import select_most_confident
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from ffs_mmdet.utils.errors import InputError

_STEPS_PER_PIXEL, _DROPPED_MANTISSA_BITS = 4, 11


def write_compact_file(file: Detections, boxes: BoxPredictions, output_directory: Path) -> None:
    rows = zip(_iterate_images(file), boxes.group_by_image(range(len(file))), strict=True)
    metadata = replace(file.metadata, model="")
    write_detections(output_directory / file.path.name, metadata, rows, compression=None)


def read_rounded_boxes(
    file: Detections, score_names: Sequence[str], thresholds: DetectionThresholds | None
) -> BoxPredictions:
    """Replace logits with scores, round the values, and drop the proposals that no metric reads."""
    scored = read_scored_boxes(file, proposals=True)
    scores = {"objectness": scored.objectness, PRECOMPUTED_SCORE_COLUMN: scored.outlier_score}
    if "quality" in scored.columns:
        scores["quality"] = scored.columns["quality"]
    for name in sorted(set(score_names) - {file.metadata.score}):
        # The file lacks a score that could not be fitted.
        with suppress(InputError):
            values = read_scored_boxes(file, name, proposals=True).outlier_score
            scores[get_score_column(name)] = values
    boxes = BoxPredictions(
        box=(scored.box * _STEPS_PER_PIXEL).round() / _STEPS_PER_PIXEL,
        label=scored.label,
        image_index=scored.image_index,
        confidence=_truncate_mantissa(scored.confidence),
        proposal=scored.proposal,
        columns={name: _truncate_mantissa(values) for name, values in scores.items()},
    )
    if "rpn_score" not in scored.columns:
        return boxes
    keep_mask = ~scored.proposal
    if thresholds and file.metadata.is_mixed:
        keep_mask |= select_detections(scored, thresholds)
    # Only proposals need their RPN score, and zeros compress well.
    boxes = boxes.add_columns({"rpn_score": scored.columns["rpn_score"] * scored.proposal})
    return boxes[keep_mask]


def thin_inlier_boxes(
    boxes: BoxPredictions, file: Detections, min_objectness: float
) -> BoxPredictions:
    """Zero the unscored boxes' columns, and the coordinates of boxes that match no object."""
    _, true_positive, ignored = match_like_coco(boxes, file.read_ground_truth())
    is_scored = _select_scored(boxes, len(file), min_objectness)
    return replace(
        boxes,
        box=np.where((true_positive | ignored).any(axis=0)[:, None], boxes.box, 0),
        columns={name: np.where(is_scored, values, 0) for name, values in boxes.columns.items()},
    )


def thin_other_boxes(
    boxes: BoxPredictions, file: Detections, min_objectness: float
) -> BoxPredictions:
    """Drop the unscored boxes, and zero the coordinates unless a metric reads the labels."""
    boxes = boxes[_select_scored(boxes, len(file), min_objectness) | boxes.proposal]
    has_matching = file.metadata.is_mixed or file.metadata.is_held_out
    return boxes if has_matching else replace(boxes, box=np.zeros_like(boxes.box))


def _select_scored(boxes: BoxPredictions, image_count: int, min_objectness: float) -> np.ndarray:
    """The image-level score also reads each image's most confident box."""
    confidence = np.where(boxes.proposal, 0, boxes.confidence)
    is_best = select_most_confident(confidence, boxes.image_index, image_count)
    return is_best | (boxes.columns["objectness"] >= min_objectness)


def _iterate_images(file: Detections) -> Iterator[ImageRecord]:
    ground_truth = file.read_ground_truth().group_by_image(range(len(file)))
    for file_name, objects in zip(file.file_names, ground_truth, strict=True):
        rows = zip(objects.name, objects.box, objects.crowd, strict=True)
        annotations = tuple(Annotation(name, tuple(box), bool(crowd)) for name, box, crowd in rows)
        yield ImageRecord(Path(file_name), annotations)


def _truncate_mantissa(values: np.ndarray) -> np.ndarray:
    """Keep about four decimal digits."""
    bits = values.astype(np.float32).view(np.uint32)
    return (bits >> _DROPPED_MANTISSA_BITS << _DROPPED_MANTISSA_BITS).view(np.float32)
