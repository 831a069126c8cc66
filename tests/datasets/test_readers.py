import shutil

import pytest

from benchmarks.profile import ROOT
from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.fingerprint import compute_fingerprint
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.structures.datasets import Annotation
from ffs_mmdet.utils.errors import InputError
from tests import layouts
from tests.layouts import BOX

VOC, BDD, VIS = (load_packaged_config(f"r50_{name}").classes for name in ("voc", "bdd", "ytvis"))


@pytest.fixture(autouse=True)
def root(native_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path / "root"))
    return shutil.copytree(native_root, tmp_path / "root")


@pytest.mark.parametrize(
    ("source", "image_count", "first_annotations"),
    [
        ("VOCdevkit", 4, [Annotation("aeroplane", BOX)]),
        ("VOCdevkit/VOC2012:trainval", 4, [Annotation("aeroplane", BOX)]),
        ("coco", 4, [Annotation("person", BOX)]),
        ("coco/annotations/instances_train2017.json", 4, [Annotation("person", BOX)]),
        ("openimages", 7, [Annotation("Apple", (24, 8, 48, 48))]),
        ("bdd100k", 6, [Annotation("car", BOX), Annotation("truck", (40, 8, 90, 40), True)]),
        (
            "bdd100k:track_train",
            6,
            [Annotation("car", BOX), Annotation("truck", (40, 8, 90, 40), True)],
        ),
        (
            "bdd100k:det_val",
            3,
            [Annotation("car", BOX), Annotation("traffic sign", (60, 8, 70, 40))],
        ),
        ("youtube_vis_2021:train", 8, [Annotation("giant_panda", BOX)]),
        ("youtube_vis_2021", 2, [Annotation("giant_panda", BOX)]),
        ("nuimages", 4, [Annotation("bus", BOX)]),
        ("coco/val2017", 4, []),
    ],
)
def test_each_layout_is_recognized(source, image_count, first_annotations):
    images = locate_source(source).read().images
    assert len(images) == image_count
    assert list(images[0].annotations) == first_annotations
    assert all(image.path.is_file() for image in images)


@pytest.mark.parametrize(
    ("source", "classes", "stems"),
    [
        ("coco", VOC, ["1", "2", "3"]),
        ("coco:train2017", VIS, ["1", "3"]),
        ("coco", BDD, ["1", "2", "3"]),
        ("nuimages", BDD, ["2", "3"]),
        ("nuimages", VOC, ["2"]),
    ],
)
def test_outliers_by_rule(source, classes, stems):
    outliers = splits.read_outlier_set(source, classes)
    assert ([image.path.stem for image in outliers.images], outliers.selection) == (
        stems,
        "by rule",
    )


def test_the_authors_list_is_used_with_their_inliers_alone(root):
    outlier_list = {
        "images": [{"id": "7", "file_name": "2.jpg"}],
        "annotations": [],
        "categories": [],
    }
    layouts.write(root / "coco/annotations/instances_val2017_ood_rm_overlap.json", outlier_list)
    outliers = splits.read_outlier_set("coco", VOC)
    assert ([image.path.name for image in outliers.images], outliers.selection) == (
        ["2.jpg"],
        "authors' list",
    )
    assert splits.read_outlier_set("coco", BDD).selection == "by rule"


def test_bdd_detection_is_the_default_only_without_tracking_labels(root):
    shutil.rmtree(root / "bdd100k/labels/box_track_20")
    assert locate_source("bdd100k").read() == locate_source("bdd100k:det_val").read()
    assert len(locate_source("bdd100k").read().classes) == 10
    assert locate_source("bdd100k").list_splits() == ["train", "val"]
    with pytest.raises(InputError, match="box_track_20: has no annotations"):
        locate_source(load_packaged_config("r50_bdd").val_dataloader.dataset.inliers).read()


def test_voc_years_join_under_the_models_spelling():
    dataset = splits.read_training_set(
        ["VOCdevkit/VOC2007:trainval", "VOCdevkit/VOC2012:trainval"], VOC
    )
    assert [image.annotations[0].name for image in dataset.images] == ["airplane", "cat"] * 4


@pytest.mark.parametrize(
    ("source", "removed"),
    [
        ("VOCdevkit/VOC2007", "VOCdevkit/VOC2007"),
        ("openimages", "openimages/class-descriptions-boxable.csv"),
        ("bdd100k", "bdd100k/images/track/val/a/0.jpg"),
        ("bdd100k:det_val", "bdd100k/images/100k/val/3.jpg"),
        ("youtube_vis_2021", "youtube_vis_2021/train/instances.json"),
        ("nuimages", "nuimages/v1.0-val/object_ann.json"),
    ],
)
def test_a_missing_part_is_named_with_the_layout(root, source, removed):
    (root / removed).rename(root.parent / "elsewhere")
    with pytest.raises(InputError, match=f"(?s){removed}: is missing.*Expected layout"):
        splits.read_inlier_set(source, ["cat", "person", "car", "bus"])


@pytest.mark.parametrize(
    ("source", "file", "old", "new", "cause"),
    [
        (
            "openimages",
            "openimages/validation-annotations-bbox.csv",
            "/m/Canoe",
            "/m/x",
            "row 3.*/m/x",
        ),
        ("bdd100k", "bdd100k/labels/box_track_20/val/a.json", '"car"', '"yak"', "row 1.*'yak'"),
        ("bdd100k:det_val", "bdd100k/labels/det_20/det_val.json", '"car"', "null", "row 1.*None"),
        (
            "nuimages",
            "nuimages/v1.0-val/object_ann.json",
            '"animal", "bbox": [10',
            '"animal", "bbox": ["x"',
            "row 4.*'x'",
        ),
        (
            "youtube_vis_2021",
            "youtube_vis_2021/train/instances.json",
            '"giant_panda"',
            "null",
            "has no name",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_cause(root, source, file, old, new, cause):
    (root / file).write_text((root / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=f"{file}.*{cause}"):
        locate_source(source).read()


@pytest.mark.parametrize(
    ("source", "directory", "cause"),
    [
        ("VOCdevkit", "VOCdevkit/VOC2007/JPEGImages", r"test0\.xml: the image test0 is missing"),
        # The images of train2017 have the same names.
        ("coco", "coco/val2017", r"val2017\.json: lists 4 images, such as 0\.jpg, but none is in"),
    ],
)
def test_a_missing_image_directory_stops_the_run(root, source, directory, cause):
    shutil.rmtree(root / directory)
    with pytest.raises(InputError, match=cause):
        locate_source(source).read()


def test_a_publishers_layout_is_recognized_below_one_top_directory(root):
    (root / "archive").mkdir()
    (root / "bdd100k").rename(root / "archive/bdd100k")
    assert len(locate_source("archive").read().images) == 6


def test_classes_given_as_one_string_are_refused():
    with pytest.raises(InputError, match=r"classes must be a list.*comma: \('cat',\)"):
        splits.read_training_set(["VOCdevkit"], "cat")


def test_an_unknown_class_an_empty_split_and_a_wrong_split_stop_the_run():
    with pytest.raises(InputError, match="unknown class 'aeroplane'"):
        splits.read_training_set(["VOCdevkit"], ["cat"])
    with pytest.raises(InputError, match="has no outliers"):
        splits.read_outlier_set("VOCdevkit", VOC)
    with pytest.raises(InputError, match="no split 'dev'; add one of :train2017, :val2017"):
        locate_source("coco:dev").read()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: "Boxes\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace("ImageID", "imageid").replace("XMin", "XMIN"),
    ],
)
def test_a_resaved_csv_reads_as_the_clean_one(root, save):
    clean, file = (
        locate_source("openimages").read(),
        root / "openimages/validation-annotations-bbox.csv",
    )
    file.write_text(save(file.read_text()), newline="")
    assert locate_source("openimages").read() == clean


def test_a_labeled_dataset_is_never_taken_for_unlabeled_outliers(root):
    with pytest.raises(InputError, match="has labels in"):
        splits.read_outlier_set(root, VOC)


def test_the_fingerprint_follows_labels_and_not_the_directory(root, native_root):
    def hash_dataset(directory):
        return compute_fingerprint(splits.read_training_set([f"{directory}/VOCdevkit"], VOC))

    assert hash_dataset(root) == hash_dataset(native_root)
    layouts.write(root / "VOCdevkit/VOC2007/Annotations/test0.xml", layouts.format_voc_xml("dog"))
    assert hash_dataset(root) != hash_dataset(native_root)


def test_config_names_are_unique_for_mim():
    names = [file.name for file in (ROOT / "configs").rglob("*.py")]
    assert len(names) == len(set(names))
