"""Needs Scalabel's box tracking test case below the data root; see docs/datasets.md."""

import json

import numpy as np
import pytest

from ffs_mmdet.datasets.formats import bdd100k
from ffs_mmdet.datasets.sources import get_data_root
from ffs_mmdet.evaluation.average_precision import PrecisionRecall
from ffs_mmdet.structures.boxes import BoxPredictions, GroundTruth

DIRECTORY = get_data_root() / "bdd100k"
LABELS, DETECTIONS = DIRECTORY / "box_track_sample.json", DIRECTORY / "detections_sample.json"
pytestmark = pytest.mark.skipif(not DETECTIONS.exists(), reason=f"needs {DETECTIONS}")


def to_columns(rows, last_column, offset):
    indices, names, boxes, values = zip(*rows, strict=True)
    return {
        "image_index": np.array(indices),
        "label": np.array([bdd100k.CLASSES.index(name) for name in names]),
        "box": np.array(boxes) + np.array([0, 0, offset, offset]),
        last_column: np.array(values),
    }


def compute_curves(offset):
    """`offset` is added to x2 and y2 of labels and detections."""
    frames = bdd100k.read_video(LABELS, DIRECTORY)
    indices = {frame.path.name: index for index, frame in enumerate(frames)}
    annotations = [
        (index, *item) for index, frame in enumerate(frames) for item in frame.annotations
    ]
    detections = [
        (
            indices[frame["name"]],
            label["category"],
            [label["box2d"][key] for key in ("x1", "y1", "x2", "y2")],
            label["score"],
        )
        for frame in json.loads(DETECTIONS.read_bytes())
        for label in frame["labels"]
    ]
    return PrecisionRecall(
        BoxPredictions(**to_columns(detections, "confidence", offset)),
        GroundTruth(**to_columns(annotations, "crowd", offset), name=np.zeros(len(annotations))),
        len(bdd100k.CLASSES),
    )


def test_inclusive_corners_reproduce_scalabel_results():
    curves = compute_curves(offset=1)
    precision = 100 * curves.ap_by_threshold
    actual = [precision.mean(), precision[0], precision[5], curves.compute_best_f1_threshold()]
    assert actual == pytest.approx([34.02939, 55.32390, 34.93873, 0.31443], abs=1e-5)


def test_paper_convention_changes_map_of_the_same_detections():
    assert 100 * compute_curves(offset=0).ap_by_threshold.mean() == pytest.approx(33.1, abs=0.05)
