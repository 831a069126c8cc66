"""Labels are found by content and paired by name, wherever they lie."""

import shutil
from pathlib import Path

import pytest

from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.utils.errors import InputError
from tests.datasets.templates import (
    NAMES,
    YAML_NAMES,
    format_kitti,
    format_voc,
    format_yolo,
    make_box,
    make_coco,
    read_boxes,
    read_split,
    write_dataset,
    write_image,
)
from tests.layouts import write

FORMATS = {"voc": (format_voc, "xml"), "yolo": (format_yolo, "txt"), "kitti": (format_kitti, "txt")}
ULTRALYTICS = (format_yolo, "images/{s}/{n}.jpg", "labels/{s}/{n}.txt")


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(
    ("image", "labels", "splits"),
    [
        ("{n}.jpg", "{n}", ["all"]),
        ("{n}.JPG", "{n}.jpg", ["all"]),
        ("images/{n}.jpg", "annots/{n}", ["all"]),
        ("data/{n}.png", "labels/{n}", ["all"]),
        ("photos/IMG {n}.v2.jpg", "boxes/img {n}.v2", ["all"]),
        ("export/{s}/image_2/{n}.png", "export/{s}/label_2/{n}", ["training"]),
        ("{s}/{n}.jpg", "{s}/{n}", ["TRAIN", "TEST"]),
        ("{s}/images/{n}.jpg", "{s}/labels/{n}", ["train", "valid", "test"]),
        ("{s}/JPEGImages/{n}.jpg", "{s}/Annotations/{n}", ["train", "val"]),
        ("images/{s}/{n}.jpg", "labels/{s}/{n}.jpg", ["train2017", "val2017"]),
        ("{s}_images/{n}.jpg", "{s}_annotations/{n}", ["train", "validation"]),
        ("obj_{s}_data/{n}.jpg", "obj_{s}_data/{n}", ["train", "valid"]),
        ("my_test_set/{s}/img/{n}.jpg", "my_test_set/{s}/ann/{n}", ["train", "val"]),
        ("images/{s}/{s}{n}.jpg", "annotations/{s}{n}", ["train", "val"]),
        ("images/{s}{n}.jpg", "labels/{s}/{s}{n}", ["train", "val"]),
        ("images/{s}/clip{n}/0.jpg", "labels/{s}/clip{n}/0", ["train", "val"]),
    ],
)
def test_label_files_pair_with_their_images(format_name, image, labels, splits, tmp_path):
    format_labels, suffix = FORMATS[format_name]
    expected = write_dataset(tmp_path, format_labels, image, f"{labels}.{suffix}", splits)
    write(tmp_path / "classes.txt", NAMES)
    write(tmp_path / "README.txt", "Version 1 2 3 4")
    assert read_boxes(tmp_path) == expected


@pytest.mark.parametrize(
    ("stated", "image", "labels", "split_name"),
    [
        ("{n}.jpg", "{s}2017/{n}.jpg", "annotations/custom_{s}.json", "custom_{}"),
        ("{n}.jpg", "top/{s}/{n}.jpg", "top/{s}/_annotations.coco.json", "{}"),
        ("{n}.jpg", "{s}/data/{n}.jpg", "{s}/labels.json", "{}"),
        ("{n}.jpg", "images/{s}/{n}.jpg", "annotations/instances_{s}.json", "{}"),
        ("{n}.jpg", "{s}/JPEGImages/{n}.jpg", "{s}/instances.json", "{}"),
        ("{n}.jpg", "{s}_images/{n}.jpg", "meta/{s}.json", "{}"),
        ("images/{n}.jpg", "{s}/images/{n}.jpg", "{s}/ann/coco.json", "{}"),
        ("{s}/{n}/0.jpg", "images/{s}/{n}/0.jpg", "{s}.json", "{}"),
        ("C:\\up\\{s}{n}.jpg", "images/{s}{n}.jpg", "{s}.json", "{}"),
        ("{s}{n}.jpg", "train/{s}{n}.jpg", "{s}.json", "{}"),
    ],
)
def test_coco_files_pair_with_their_images(stated, image, labels, split_name, tmp_path):
    expected = write_dataset(tmp_path, stated, image, labels)
    assert read_boxes(tmp_path) == {split_name.format(s): boxes for s, boxes in expected.items()}


def test_coco_batches_join_unless_they_label_the_same_images(tmp_path):
    batches = write_dataset(tmp_path, "{n}.jpg", "{s}/images/{n}.jpg", "{s}/result.json", "ab")
    assert read_boxes(tmp_path) == {"result": batches["a"] | batches["b"]}
    shutil.rmtree(tmp_path / "b/images")
    with pytest.raises(InputError, match="both label"):
        read_boxes(tmp_path)


def test_a_directory_per_video_pairs_by_the_video(tmp_path):
    videos = [f"video{index}" for index in range(40)]
    expected = write_dataset(tmp_path, format_voc, "{s}/img/0.jpg", "{s}/gt/0.xml", videos, 1)
    assert read_boxes(tmp_path) == {"all": {k: v for s in expected.values() for k, v in s.items()}}


def test_a_class_directory_named_train_is_not_a_split(tmp_path):
    expected = write_dataset(tmp_path, format_voc, "{s}/{n}.jpg", "{s}/{n}.xml", ["car", "train"])
    assert read_boxes(tmp_path) == {"all": expected["car"] | expected["train"]}


@pytest.mark.parametrize("format_labels", [format_voc, "{n}.jpg"])
def test_a_missing_image_is_not_replaced_by_its_namesake(format_labels, tmp_path):
    labels = "{s}/labels/{n}.xml" if callable(format_labels) else "{s}.json"
    expected = write_dataset(tmp_path, format_labels, "{s}/images/{n}.jpg", labels)
    shutil.copytree(tmp_path / "train/images", tmp_path / "train/masks")
    (missing := tmp_path / "train/images/1.jpg").unlink()
    del expected["train"][missing]
    assert read_boxes(tmp_path) == expected


def test_kitti_ignores_calibration_and_the_other_cameras(tmp_path):
    paths = ("{s}/image_2/{n}.png", "{s}/label_2/{n}.txt")
    expected = write_dataset(tmp_path, format_kitti, *paths, ["training"])
    for directory in ("training/image_3", "testing/image_2"):
        shutil.copytree(tmp_path / "training/image_2", tmp_path / directory)
    write(tmp_path / "training/calib/0.txt", "P0:" + " 7.07e+02" * 12)
    write(tmp_path / "ImageSets/test.txt", "0\n1")
    assert read_boxes(tmp_path) == expected


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("type 2 0 0 0 2 8 18 40 0 0 0 0 0 0 0", "type 2"),
        ("bolt 0 0 0 2 8 18 40 1.5 1.6 3.9 0 0 0 0 0.93", "bolt"),
        ("螺栓 0 0 0 2 8 18 40 0 0 0 0 0 0 0", "螺栓"),
        ("3 0 0 0 2 8 18 40 0 0 0 0 0 0 0", "3"),
    ],
)
def test_kitti_class_names(line, name, tmp_path):
    write_dataset(tmp_path, lambda _: line, "{n}.jpg", "{n}.txt", ["all"], 1)
    assert read_boxes(tmp_path) == {"all": {tmp_path / "0.jpg": [(name, (2, 8, 18, 40))]}}


def test_voc_honors_the_declared_encoding_and_the_stated_file_name(tmp_path):
    write_image(tmp_path / "a.jpg")
    text = (
        format_voc(0)
        .replace("bolt", "螺栓")
        .replace("<object>", "<filename>a.jpg</filename><object>")
    )
    (tmp_path / "1.xml").write_bytes(f'<?xml version="1.0" encoding="GBK"?>{text}'.encode("gbk"))
    assert read_boxes(tmp_path) == {"all": {tmp_path / "a.jpg": [("螺栓", make_box(0)[1])]}}


@pytest.mark.parametrize(
    ("file", "entry"),
    [
        ("ImageSets/Main/{}.txt", "{}"),
        ("ImageSets/{}.txt", "{}"),
        ("{}.txt", "data/obj/{}.jpg"),
        ("{}.txt", "./JPEGImages/{0}.jpg ./Annotations/{0}.xml"),
    ],
)
def test_lists_define_the_splits_and_their_order(file, entry, tmp_path):
    write_dataset(tmp_path, format_voc, "JPEGImages/{n}.jpg", "Annotations/{n}.xml", ["all"])
    for split, stems in (("train", "310"), ("val", "2")):
        write(tmp_path / file.format(split), "\n".join(map(entry.format, stems)))
    stems = {s: "".join(path.stem for path in paths) for s, paths in read_boxes(tmp_path).items()}
    assert stems == {"train": "310", "val": "2"}


def test_images_outside_a_lone_validation_list_are_the_training_split(tmp_path):
    write_dataset(tmp_path, format_voc, "{n}.jpg", "{n}.xml", ["all"])
    write(tmp_path / "val.txt", "2.jpg")
    stems = {s: "".join(path.stem for path in paths) for s, paths in read_boxes(tmp_path).items()}
    assert stems == {"train": "013", "val": "2"}


def test_the_format_that_labels_the_most_images_is_read(tmp_path):
    expected = write_dataset(tmp_path, *ULTRALYTICS)
    write(tmp_path / "classes.txt", NAMES)
    write(tmp_path / "images/train/0.xml", format_voc(9))
    write(tmp_path / "annotations/instances_val.json", make_coco({9: "0.jpg"}))
    assert read_boxes(tmp_path) == expected


def test_linked_directories_are_read(tmp_path):
    root = tmp_path / "data"
    expected = write_dataset(root, format_yolo, "images/{s}/b{n}/0.jpg", "labels/{s}/b{n}/0.txt")
    write(root / "data.yaml", f"train: images/train\nval: images/val\n{YAML_NAMES}")
    for index, name in enumerate(("images/train/b1", "labels/train/b2", "images/val")):
        (root / name).symlink_to((root / name).rename(tmp_path / str(index)))
    assert read_boxes(root) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"data.yaml": "nc: 2"}, ("class_0", "class_1")),
        ({"data.yaml": "nc: 2", "obj.names": "a\nb"}, ("a", "b")),
        ({"images/train/_darknet.labels": "a\nb"}, ("a", "b")),
        ({"data.yaml": "nc: 2\rnames: [e\u0301, b]"}, ("\u00e9", "b")),
        ({"data.yaml": "test:\rnames: [a, b]"}, ("a", "b")),
        ({"classes.txt": "0: a\n1: b"}, ("a", "b")),
        ({"labels/train/classes.txt": "a\nb", "labels/val/classes.txt": "b\na"}, ("b", "a")),
    ],
)
def test_yolo_class_names(files, expected, tmp_path):
    write_dataset(tmp_path, *ULTRALYTICS)
    for name, text in files.items():
        write(tmp_path / name, text)
    images = read_split(tmp_path, "val").images
    assert tuple(image.annotations[0].name for image in images[:2]) == expected


@pytest.mark.parametrize(
    "paths",
    [
        "train: images/train\nval: images/val",
        "path: /content/set\ntrain: images/train\nval: images/val",
        "path: ../data\ntrain: images/train\nval: images/val",
        "train: ../images/train\nval: ../Images/valid/",
        "train: /content/first\nval: /content/second",
        "train: D:\\set\\images\\train\nval: [{root}/images/val]",
        "train: lists/train.txt\nval: [" + ", ".join(f"images/val/{n}.jpg" for n in range(4)) + "]",
    ],
)
@pytest.mark.parametrize("argument", ["{}/data", "{}/data/data.yaml", "../data", "."])
def test_stated_paths_lead_to_the_local_images(paths, argument, tmp_path, monkeypatch):
    root = tmp_path / "data"
    expected = write_dataset(root, *ULTRALYTICS)
    write(root / "data.yaml", f"{paths.format(root=root)}\n{YAML_NAMES}")
    write(root / "lists/train.txt", "".join(f"./../images/train/{n}.jpg\n" for n in range(4)))
    monkeypatch.chdir(root)
    actual = read_boxes(Path(argument.format(tmp_path)))
    assert {
        s: {k.resolve(): v for k, v in boxes.items()} for s, boxes in actual.items()
    } == expected


@pytest.mark.parametrize(
    ("paths", "directories"),
    [
        ("train: [images/train, ../b/images/train]", "ab"),
        ("train: {root}/b/images/train", "b"),
        ("path: {root}/b\ntrain: images/train", "b"),
        ("train: ../b/list.txt", "b"),
    ],
)
def test_a_stated_path_that_exists_is_the_one_read(paths, directories, tmp_path):
    templates = ("{s}/images/train/{n}.jpg", "{s}/labels/train/{n}.txt")
    boxes = write_dataset(tmp_path, format_yolo, *templates, "ab")
    write(tmp_path / "a/data.yaml", f"{paths.format(root=tmp_path)}\n{YAML_NAMES}")
    write(tmp_path / "b/list.txt", "".join(f"./images/train/{n}.jpg\n" for n in range(4)))
    expected = {path: box for name in directories for path, box in boxes[name].items()}
    assert read_boxes(tmp_path / "a") == {"train": expected}


@pytest.mark.parametrize(
    "paths", ["train: [images/train, ../b/images/train]", "train: images/train\nval: dev/x"]
)
def test_a_stated_path_that_is_missing_stops_the_run(paths, tmp_path):
    write_dataset(tmp_path, *ULTRALYTICS)
    write(tmp_path / "data.yaml", f"{paths}\n{YAML_NAMES}")
    with pytest.raises(InputError, match=r"is missing, though .*data\.yaml names it"):
        read_boxes(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("0.txt", format_yolo(0), "YOLO labels, but no file with their class names"),
        ("0.txt", "bolt 2 8 18 40", r"0\.txt.*known format"),
        ("0.json", {"shapes": [], "imagePath": "0.jpg"}, r"0\.json.*known format"),
        ("all.xml", '<annotations><image><box xtl="2"/></image></annotations>', "known format"),
        ("boxes.csv", "filename,xmin,ymin,xmax,ymax\n", "known format"),
        ("_annotations.coco.json", "", "it is empty"),
        ("result.json", "{}", "has no entry 'categories'"),
        ("result.json", '{"images": [{"id": 1', "cannot be read"),
        ("result.json", make_coco({}), "holds no images"),
    ],
)
def test_unusable_labels_do_not_pass_as_unlabeled_images(file, content, cause, tmp_path):
    write_image(tmp_path / "0.jpg")
    write(tmp_path / file, content)
    with pytest.raises(InputError, match=cause):
        read_split(tmp_path)


def test_metadata_beside_images_is_not_labels(tmp_path):
    write_image(tmp_path / "0.jpg")
    write(tmp_path / "0.txt", "A dog, 3 years old")
    write(tmp_path / "0.jpg.json", {"title": "0.jpg"})
    write(tmp_path / "boxes.json", [{"file_name": "0.jpg", "bbox": [1, 2, 3, 4], "score": 0.5}])
    assert Source(tmp_path, None).detect_format() == "unlabeled images"
    assert len(read_split(tmp_path).images) == 1
