from dataclasses import replace

import numpy as np
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from PIL import Image

from ffs_mmdet.evaluation.open_set import OpenSetMatches
from ffs_mmdet.structures.backend import Detection
from ffs_mmdet.structures.boxes import FlaggedBoxes, GroundTruth
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.visualization.boxes import GROUND_TRUTH_COLOR
from ffs_mmdet.visualization.drawing import KNOWN_COLOR, draw_detections, format_caption
from ffs_mmdet.visualization.gallery import draw_gallery


def test_an_unknown_box_shows_its_outlier_score_and_nearest_class():
    detection = Detection((0, 0, 9, 9), 1, "cat", 0.9, -1.234, True)
    assert format_caption(detection) == "unknown -1.23, near cat"
    small_image = np.zeros((64, 64, 3), np.uint8)
    drawing = draw_detections(small_image, [detection])
    assert drawing != draw_detections(small_image, [replace(detection, category="dog")])


def test_the_gallery_names_files_and_separates_ground_truth(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(
        Figure, "savefig", lambda figure, path, **_: (figures.append(figure), path.touch())
    )
    Image.new("RGB", (64, 64)).save(path := tmp_path / "$a$.png")
    ones = np.ones(1)
    boxes = FlaggedBoxes(
        box=np.array([[1.0, 1, 20, 20]]),
        label=np.array([0]),
        confidence=ones,
        outlier_score=ones,
        objectness=ones,
        unknown=np.array([False]),
    )
    ground_truth = GroundTruth(
        box=np.array([[2.0, 2, 20, 20], [40, 40, 60, 60]]),
        label=np.array([-1, -1]),
        name=np.array(["gnu", "yak"], object),
        crowd=np.zeros(2, bool),
    )
    matches = OpenSetMatches(boxes, ground_truth)
    draw_gallery(matches, [ImageRecord(path)], ["cat"], "", tmp_path / "gallery.png")
    axes = [axis for axis in figures[0].axes if axis.images]
    assert [axis.get_title() for axis in axes] == [path.name] * 2
    assert [[(box.get_x(), box.get_edgecolor()) for box in axis.patches] for axis in axes] == [
        [(1, to_rgba(KNOWN_COLOR)), (2, to_rgba(GROUND_TRUTH_COLOR))],
        [(40, to_rgba(GROUND_TRUTH_COLOR))],
    ]
