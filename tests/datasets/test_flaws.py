"""An isolated flaw is reported with its file, row and cause. Many stop the run."""

import json
import random
import re

import pytest

from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.structures.datasets import FlawAction
from ffs_mmdet.utils.errors import InputError
from tests import layouts
from tests.datasets.templates import (
    CLASSES,
    YAML_NAMES,
    edit_json,
    format_kitti,
    format_voc,
    format_yolo,
    make_box,
    read_split,
    write_dataset,
)
from tests.layouts import write

IMAGE_SKIPPED, NO_BOXES, BOX_SKIPPED, BOX_CHANGED, REPAIRED, NOT_USED, _ = FlawAction
COUNT, ITERATION_COUNT = 8, 80
FORMATS = {
    "voc": (format_voc, "{n}.xml"),
    "yolo": (format_yolo, "{n}.txt"),
    "kitti": (format_kitti, "{n}.txt"),
    "coco": ("{n}.jpg", "all.json"),
}


def write_flat_dataset(root, format_name):
    format_labels, labels = FORMATS[format_name]
    write_dataset(root, format_labels, "{n}.jpg", labels, ["all"], COUNT)
    if format_name == "yolo":
        write(root / "data.yaml", YAML_NAMES)


def assert_one_flaw(root, file, row, cause, action):
    """Assert that image 1 was handled by `action`, and that the other images are intact."""
    dataset = read_split(root)
    (flaw,) = dataset.flaws
    assert (flaw.file.name, flaw.row, flaw.action) == (file, row, action)
    assert cause in flaw.cause
    expected = {number: [make_box(number)] for number in range(COUNT)}
    if action in (IMAGE_SKIPPED, NOT_USED):
        del expected[1]
    elif action in (BOX_SKIPPED, NO_BOXES):
        expected[1] = []
    actual = {
        int(image.path.stem): [box[:2] for box in image.annotations] for image in dataset.images
    }
    assert actual == expected


@pytest.mark.parametrize(
    ("format_name", "text", "row", "cause", "action"),
    [
        ("yolo", format_yolo(1) * 2, 2, "duplicates row 1", REPAIRED),
        ("yolo", "\n2 .5 .5 .5 .5", 2, "the class 2 is not among the 2 names", IMAGE_SKIPPED),
        ("yolo", "0 30 20 40 32", 1, "fractions", IMAGE_SKIPPED),
        ("yolo", "0 nan .5 .5 .5", 1, "fractions", IMAGE_SKIPPED),
        ("yolo", "0 .5 .5 .5", 1, "neither a box nor a polygon", IMAGE_SKIPPED),
        ("yolo", "0 0,5 0,5 0,5 0,5", 1, "0,5", IMAGE_SKIPPED),
        ("kitti", "Car 1 2 3 4", 1, "4 numbers", IMAGE_SKIPPED),
        ("kitti", format_kitti(1).replace("3 8 19", "19 8 3"), 1, "maximum", BOX_CHANGED),
        ("voc", format_voc(1)[:-5], None, "cannot be read", IMAGE_SKIPPED),
        ("voc", "", None, "cannot be read", IMAGE_SKIPPED),
        ("voc", format_voc(1).replace("hex nut", ""), 1, "has no <name>", IMAGE_SKIPPED),
        ("voc", format_voc(1).replace(">19<", ">x<"), 1, "'x'", IMAGE_SKIPPED),
    ],
)
def test_a_flawed_label_file(format_name, text, row, cause, action, tmp_path):
    write_flat_dataset(tmp_path, format_name)
    write(tmp_path / (file := FORMATS[format_name][1].format(n=1)), text)
    assert_one_flaw(tmp_path, file, row, cause, action)


@pytest.mark.parametrize(
    ("changes", "file", "row", "cause", "action"),
    [
        ({"bbox": [19, 40, -16, -32]}, "all.json", 2, "negative size", REPAIRED),
        ({"bbox": [1, 2, None, 4]}, "all.json", 2, "None", IMAGE_SKIPPED),
        ({"category_id": None}, "all.json", 2, "NoneType", IMAGE_SKIPPED),
        ({"category_id": 7}, "all.json", 2, "category_id 7", IMAGE_SKIPPED),
        ({"image_id": 70}, "all.json", 2, "image_id 70", BOX_SKIPPED),
        ({"bbox": [70, 8, 9, 9]}, "1.jpg", None, "outside the image", BOX_SKIPPED),
        ({"bbox": [3, 8, 0, 9]}, "1.jpg", None, "no area", BOX_SKIPPED),
        ({"bbox": [0.1, 0.2, 0.5, 0.5]}, "1.jpg", None, "fractions", BOX_SKIPPED),
    ],
)
def test_a_flawed_coco_annotation(changes, file, row, cause, action, tmp_path):
    write_flat_dataset(tmp_path, "coco")
    edit_json(tmp_path / "all.json", lambda content: content["annotations"][1].update(changes))
    assert_one_flaw(tmp_path, file, row, cause, action)


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_missing_image_is_skipped_and_many_stop_the_run(format_name, tmp_path):
    write_flat_dataset(tmp_path, format_name)
    (tmp_path / "1.jpg").unlink()
    file, row = FORMATS[format_name][1].format(n=1), 2 if format_name == "coco" else None
    assert_one_flaw(tmp_path, file, row, "is missing", IMAGE_SKIPPED)
    for name in ("2.jpg", "3.jpg"):
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match=rf"(?s)3 of 8 images are flawed.*{file}"):
        read_split(tmp_path)


def test_an_image_without_a_label_file(tmp_path):
    write_flat_dataset(tmp_path, "voc")
    (tmp_path / "1.xml").unlink()
    assert_one_flaw(tmp_path, "1.jpg", None, "has no label file", NOT_USED)
    write(tmp_path / "train.txt", "\n".join("01234567"))
    assert_one_flaw(tmp_path, "1.jpg", None, "train.txt lists it", NO_BOXES)
    write(tmp_path / "test.txt", "1")
    assert splits.read_outlier_set(f"{tmp_path}:test", CLASSES).selection == "unlabelled"


def test_an_image_labeled_in_another_format_is_not_background(tmp_path):
    write_flat_dataset(tmp_path, "yolo")
    (tmp_path / "1.txt").unlink()
    write(tmp_path / "1.xml", format_voc(1))
    assert_one_flaw(tmp_path, "1.xml", None, "another format", IMAGE_SKIPPED)


def test_evaluation_logs_the_flaws(tmp_path, monkeypatch):
    monkeypatch.setattr(splits._logger, "warning", (messages := []).append)
    write_flat_dataset(tmp_path, "voc")
    write(tmp_path / "1.xml", "")
    assert len(splits.read_inlier_set(tmp_path, CLASSES).images) == COUNT - 1
    assert "1.xml: cannot be read" in messages[0]


def test_official_files_keep_their_duplicate_boxes(tmp_path):
    layouts.write_coco(tmp_path)
    file = tmp_path / "coco/annotations/instances_val2017.json"
    edit_json(file, lambda content: content["annotations"].append(content["annotations"][0]))
    assert len(read_split(tmp_path / "coco").images[0].annotations) == 2
    assert len(read_split(file.rename(file.with_name("val2017.json"))).images[0].annotations) == 1


def move_most_boxes_outside(content):
    first = content["annotations"][0]
    content["annotations"] = [{**first, "bbox": [x, 8, 9, 9]} for x in range(36, 236)]


def shift_category_ids(content):
    for annotation in content["annotations"]:
        annotation["category_id"] = 1
    annotation["category_id"] = 0


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (move_most_boxes_outside, r"(?s)176 of 200 boxes are flawed.*outside the image"),
        (shift_category_ids, "use 0 and never 2, so their numbering is off by one"),
        (lambda content: content["categories"][0].update(name=None), "row 1.*has no name"),
        (lambda content: content["images"][2].update(id=0), "row 3.*two images have the id 0"),
        (
            lambda content: [image.update(width=640, height=640) for image in content["images"]],
            "has 64 x 64 pixels, but was labeled at 640 x 640",
        ),
    ],
)
def test_a_systematic_flaw_stops_the_run(edit, cause, tmp_path):
    write_flat_dataset(tmp_path, "coco")
    edit_json(tmp_path / "all.json", edit)
    with pytest.raises(InputError, match=cause):
        read_split(tmp_path)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("data.yaml", "names: [bolt, null]", "row 1.*has no name"),
        ("data.yaml", "nc: 3\nnames: [bolt, nut]", "`nc` is 3, but `names` has 2"),
        ("data.yaml", "nc: 1000000000", "1 to 100,000 classes"),
        ("data.yaml", "names: " + "[" * 700, "nested too deeply"),
        ("all.json", '{"images": ' + "[" * 500_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_an_unusable_dataset_file_is_refused(file, text, cause, tmp_path):
    write_flat_dataset(tmp_path, "coco" if file == "all.json" else "yolo")
    write(tmp_path / file, text)
    with pytest.raises(InputError, match=f"{file}(?s:.*){cause}"):
        read_split(tmp_path / file)


def test_an_oversized_coco_file_is_refused_without_reading_it(tmp_path):
    write_flat_dataset(tmp_path, "coco")
    with (tmp_path / "all.json").open("ab") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(InputError, match=r"all\.json.*3,072 MiB, and the limit is 2,048 MiB"):
        read_split(tmp_path)


TOKENS = [
    *("", " ", "\n", "\0", "-1", "0", "1e999", "NaN", "9" * 400, "null", "true", "[]", "{}", "<"),
    *('""', '"x"', '"\\u0000"', '"\\ud800"', "[[1]]", "~x", "..", "/", "é", '"' + "x" * 300 + '"'),
]


def mutate_text(text, rng):
    match = rng.choice(list(re.finditer(r'"[^"]*"|[\w.-]+|\[[^][]*\]', text)))
    suffix = text[match.end() :] if rng.random() < 0.9 else ""
    return text[: match.start()] + rng.choice(TOKENS) + suffix


@pytest.mark.parametrize(
    "name", [*FORMATS, "openimages", "bdd100k", "nuimages", "youtube_vis_2021", "VOCdevkit"]
)
def test_mutated_files_raise_only_input_errors(name, native_root, tmp_path):
    root = tmp_path / "data"
    if name in FORMATS:
        write_flat_dataset(root, name)
        if name == "yolo":
            write(root / "data.yaml", f"path: .\ntrain: list.txt\nnc: 2\n{YAML_NAMES}")
            write(root / "list.txt", "./0.jpg\n./1.jpg\n")
    else:
        (native_root / name).copy(root)
    files = sorted(file for file in root.rglob("*.*") if file.is_file() and file.suffix != ".jpg")
    rng, rejection_count = random.Random(name), 0
    for _ in range(ITERATION_COUNT):
        original = (file := rng.choice(files)).read_text()
        file.write_text(mutate_text(original, rng))
        try:
            for split in Source(root, None).list_splits() or [None]:
                dataset = read_split(root, split)
                rejection_count += bool(dataset.flaws)
                json.dumps([image.annotations for image in dataset.images], allow_nan=False)
                assert all(isinstance(name, str) and name for name in dataset.classes)
        except InputError:
            rejection_count += 1
        file.write_text(original)
    assert rejection_count
