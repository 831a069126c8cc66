import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.datasets.synthetic import KNOWN
from ffs_mmdet.inference.box_sources import FileBoxes
from ffs_mmdet.storage.class_numbering import ClassNumbering
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.datasets import Annotation, Dataset, EvaluationSets, ImageRecord
from ffs_mmdet.utils.errors import InputError
from tests.other_detectors import WRITERS, simulate_detector

MODEL = ModelDirectory(path=Path("model"), backend="none", classes=KNOWN)
SIZE = (200, 100)
BOX = {"bbox": [10, 20, 30, 40], "score": 0.5}


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        (directory / name).write_text(text, encoding="utf-8", newline="")
    return directory


def read_rows(boxes_path, image_paths, frame=None):
    source = FileBoxes(boxes_path, MODEL, image_paths)
    return [
        [
            (KNOWN[label], box.round(3).tolist(), confidence)
            for label, box, confidence in zip(boxes.label, boxes.box, boxes.confidence, strict=True)
        ]
        for boxes in (source.get_boxes(path, SIZE, frame) for path in image_paths)
    ]


def test_yolo_boxes_are_scaled_and_sorted(tmp_path):
    lines = "\ufeff2 0.5 0.25 0.25 0.5 0.25\r\n\r\n0\t0.125 0.5 0.25 1 0.75\r\n"
    directory = write_files(tmp_path / "run", {"labels/a.b.txt": lines, "labels/empty.txt": ""})
    paths = [tmp_path / name for name in ("a.b.jpg", "empty.jpg", "unlisted.jpg")]
    expected = [("disc", [0, 0, 50, 100], 0.75), ("triangle", [75, 0, 125, 50], 0.25)]
    assert read_rows(directory, paths) == [expected, [], []]


def test_yolo_names_file_replaces_the_numbering_and_other_classes_are_skipped(tmp_path):
    contents = {"classes.txt": "zebra\nSquare\n", "a.txt": "0 .5 .5 .5 .5\n1 .5 .5 1 1\n"}
    directory = write_files(tmp_path / "run", contents)
    assert read_rows(directory, [tmp_path / "a.png"]) == [[("square", [0, 0, 200, 100], 1)]]


def test_equal_yolo_file_names_are_distinguished_by_directory(tmp_path):
    contents = {"val/labels/1.txt": "0 .5 .5 1 1", "test/labels/1.txt": "1 .5 .5 1 1"}
    paths = [tmp_path / "val/images/1.jpg", tmp_path / "images/test/1.jpg"]
    rows = read_rows(write_files(tmp_path / "run", contents), paths)
    assert [[row[0] for row in image_rows] for image_rows in rows] == [["disc"], ["square"]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 100 50 20 20 0.9", "line 1: coordinates must be fractions"),
        ("\n0 .5 .5 .1 .1 90", "line 2: the score 90.0 is not between"),
        ("0 .1 .1 .5 .1 .5 .5", "line 1: expected class, center x"),
        ("0 .5 .5 .1 .1 .9\n0 .5 .5 .1 .1", "line 2: only some boxes have a confidence"),
        (".5 .5 .1 .1 .9 0", "the class must be an index"),
        ("0 nan .5 .1 .1", "not finite"),
        ("56 .5 .5 .1 .1", "the class 56 is not among the dataset's, 0 to 2; add a classes.txt"),
    ],
)
def test_invalid_yolo_line_is_reported(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_rows(write_files(tmp_path, {"a.txt": text}), [tmp_path / "a.png"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [0.1, 0.1, 0.5, 0.5]}, "must be in pixels"),
        ({"bbox": [500, 20, 30, 40]}, "outside the image of 200 x 100"),
        ({"category_id": 0}, "category_id 0 is not among the dataset's, 1 to 3"),
        ({"category_id": 1.5}, "category_id must be an integer"),
        ({"category": "zebra"}, "none of the model's"),
        ({"image_id": 43}, "no image_id is that of an image"),
    ],
)
def test_invalid_coco_result_is_reported(change, cause, tmp_path):
    write_files(tmp_path, {"a.json": [{"image_id": 42, "category_id": 1, **BOX, **change}]})
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path / "a.json", [tmp_path / "0042.jpg"])


def test_image_id_without_annotation_file_is_the_stem(tmp_path):
    entries = [
        {"image_id": 42, "category_id": 2, **BOX},
        {"image_id": "b", "category_id": 3, **BOX},
    ]
    file = write_files(tmp_path, {"a.json": entries}) / "a.json"
    assert read_rows(file, [tmp_path / "b.png", tmp_path / "0042.jpg"]) == [
        [("triangle", [10, 20, 40, 60], 0.5)],
        [("square", [10, 20, 40, 60], 0.5)],
    ]
    with pytest.raises(InputError, match=r"image_id 42 may be .* give each box a file_name"):
        read_rows(file, [tmp_path / "x/42.png", tmp_path / "y/42.png"])


def test_annotation_file_beside_the_images_overrides_stems_and_category_ids(tmp_path):
    annotations = {
        "images": [{"id": 1, "file_name": "0.png"}, {"id": 0, "file_name": "1.png"}],
        "categories": [{"id": 1, "name": "triangle"}],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5]}],
    }
    results = [{"image_id": 0, "category_id": 1, **BOX}]
    write_files(tmp_path, {"valid/_annotations.coco.json": annotations, "a.json": results})
    scene = locate_source("@scenes").read().images[0].path
    paths = [shutil.copyfile(scene, tmp_path / f"valid/{stem}.png") for stem in "01"]
    assert read_rows(tmp_path / "a.json", paths) == [[], [("triangle", [10, 20, 40, 60], 0.5)]]


def test_video_needs_frame_numbers(tmp_path):
    entry, video = {"file_name": "a.mp4", "category": "disc", **BOX}, tmp_path / "a.mp4"
    entries = [{**entry, "frame": 3}, {**entry, "frame": 0, "category": "square"}]
    write_files(tmp_path, {"frames.json": entries, "still.json": [entry]})
    rows = [read_rows(tmp_path / "frames.json", [video], frame)[0] for frame in range(4)]
    assert [[row[0] for row in frame_rows] for frame_rows in rows] == [["square"], [], [], ["disc"]]
    with pytest.raises(InputError, match="must be JSON with the key `frame`"):
        read_rows(tmp_path / "still.json", [video], 0)


@pytest.mark.parametrize("format_name", ["coco", "yolo"])
def test_shifted_class_numbers_are_refused(format_name, tmp_path):
    dataset = locate_source("@scenes").read()
    dataset = replace(dataset, images=dataset.images[:30])
    rows = [
        (image, KNOWN[KNOWN.index(name) - 1], bbox, score)
        for image, name, bbox, score in simulate_detector(dataset.images)
    ]
    path = WRITERS[format_name](rows, tmp_path / "boxes")
    with pytest.raises(InputError, match=r"only 0 of .* numbered differently"):
        FileBoxes.for_datasets(path, MODEL, EvaluationSets(dataset))


@pytest.mark.parametrize(
    ("category_ids", "names_by_index"),
    [
        ({"pieces": 0, "king": 1, "pawn": 2}, ["king", "pawn"]),
        ({"king": 0, "pawn": 1}, ["king", "pawn"]),
        ({"pawn": 90, "unused": 1, "king": 13}, ["unused", "king", "pawn"]),
    ],
)
def test_yolo_indices_follow_the_category_ids(category_ids, names_by_index):
    image = ImageRecord(Path("a"), (Annotation("king", (0, 0, 1, 1)),))
    dataset = Dataset("a", Path("a"), tuple(category_ids), [image], category_ids=category_ids)
    assert ClassNumbering.from_datasets([dataset]).names_by_index == names_by_index
