import shutil

import pytest

from ffs_mmdet.datasets import partitioning, splits
from ffs_mmdet.datasets.sources import Source
from tests import exports
from tests.layouts import BOX, HEIGHT, WIDTH


def list_stems(dataset):
    return sorted(int(image.path.stem) for image in dataset.images)


def read_first_boxes(root):
    (first, *_) = splits.read_training_set([f"{root}:train"], exports.NAMES).images
    return [annotation.box for annotation in first.annotations]


@pytest.mark.parametrize("export", exports.EXPORTS)
def test_each_export_gives_the_same_objects_in_two_disjoint_parts(export, tmp_path):
    export(tmp_path)
    for directory in (tmp_path, *filter(lambda path: path.is_dir(), tmp_path.rglob("*"))):
        for system_file in (".DS_Store", "Thumbs.db", "._0.txt", "._0.xml", "._0.png", "._a.json"):
            (directory / system_file).write_bytes(b"\x00\x05\xff")
    train, val = partitioning.read_train_and_val(Source(tmp_path, None))
    assert (len(val.images), sorted(list_stems(train) + list_stems(val))) == (2, list(exports.ALL))
    for image in (*train.images, *val.images):
        (annotation,) = image.annotations
        assert annotation.box == pytest.approx(BOX)
        assert exports.NAMES[int(image.path.stem) % 2].startswith(annotation.name)


def test_a_copy_of_a_training_image_is_not_validated_on(tmp_path):
    exports.write_ultralytics(tmp_path)
    shutil.copy(tmp_path / "images/train/0.png", tmp_path / "images/val/8.png")
    assert list_stems(partitioning.read_train_and_val(Source(tmp_path, None))[1]) == [9]


def test_an_image_with_a_held_out_object_is_never_trained_on(tmp_path):
    exports.write_ultralytics(tmp_path)
    (tmp_path / "labels/train/0.txt").write_text(
        exports.format_yolo_line(0) + exports.format_yolo_line(1)
    )
    assert list_stems(splits.read_training_set([f"{tmp_path}:@train"], ["no"])) == [2, 4, 6]
    assert list_stems(splits.read_inlier_set(f"{tmp_path}:@val", ["no"])) == [8]
    assert list_stems(splits.read_outlier_set(f"{tmp_path}:@held-out", ["no"])) == [
        0,
        1,
        3,
        5,
        7,
        9,
    ]


def test_a_held_out_class_does_not_return_as_its_synonym(tmp_path):
    exports.write_label_studio_yolo(tmp_path)
    (tmp_path / "classes.txt").write_text("person\npedestrian\n")
    held_out = splits.read_outlier_set(f"{tmp_path}:@held-out", ["person"])
    assert list_stems(held_out) == [1, 3, 5, 7, 9]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeff\r\n0\t.5 .5 .5 .5\r\n\r\n", [(24, 16, 72, 48)]),
        ("0.0 .5 .5 .5 .5 0.93", [(24, 16, 72, 48)]),
        ("0 .25 .25 .75 .5 .5 .75", [(24, 16, 72, 48)]),
        ("0 1 0 1 1", [(WIDTH / 2, 0, WIDTH, HEIGHT / 2)]),
        ("0 .5 .5 -.5 .5", [(24, 16, 72, 48)]),
        ("0 .5 .5 .5 .5 .9 .9 2 0 0 0", [(24, 16, 72, 48)]),
        ("0 .5 .5 0 .5\n0 1.5 .5 .5 .5\n0 .5 .5 .5 .5", [(24, 16, 72, 48)]),
    ],
    ids=[
        "resaved",
        "confidence",
        "polygon",
        "off-the-edge",
        "negative-size",
        "keypoints",
        "no-area",
    ],
)
def test_yolo_lines_as_users_save_them(text, expected, tmp_path):
    exports.write_ultralytics(tmp_path)
    (tmp_path / "labels/train/0.txt").write_text(text, newline="")
    assert read_first_boxes(tmp_path) == expected


def test_an_image_without_objects_counts_in_validation(tmp_path):
    exports.write_ultralytics(tmp_path)
    (tmp_path / "labels/val/9.txt").unlink()
    assert list_stems(splits.read_inlier_set(tmp_path, exports.NAMES)) == [8, 9]
