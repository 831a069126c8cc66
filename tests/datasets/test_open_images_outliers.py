import pytest

from ffs_mmdet.datasets import splits
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.utils.errors import InputError
from tests import layouts

IMAGE_LABELS = "openimages/validation-annotations-human-imagelabels-boxable.csv"
CLASSES = {
    name: load_packaged_config(config).classes
    for name, config in {
        "voc": "r50_voc",
        "bdd": "r50_bdd",
        "ytvis": "r50_ytvis",
        "kitti": "dino_r50_kitti",
    }.items()
}
PERSON_LABELS = [
    "Suit",
    "Jacket",
    "Footwear",
    "Guitar",
    "Bench",
    "Sunglasses",
    "Volleyball (Ball)",
    "Picture frame",
]
VEHICLE_LABELS = ["Wheel", "Tire", "Vehicle registration plate"]
OTHER_LABELS = ["Apple", "Wine", "Laptop", "Dog bed", "Seafood", "Fixed-wing aircraft"]


@pytest.fixture
def data_root(tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path))
    return tmp_path


def list_outliers(source, classes):
    return {image.path.stem for image in splits.read_outlier_set(source, classes).images}


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (CLASSES["voc"], {"Apple", "Seafood"}),
        (CLASSES["ytvis"], {"Apple", "Wine", "Laptop"}),
        (CLASSES["bdd"], set(OTHER_LABELS)),
        (CLASSES["kitti"], set(OTHER_LABELS)),
        (["Van"], {*OTHER_LABELS, *PERSON_LABELS}),
        (["zebra"], {*OTHER_LABELS, *PERSON_LABELS, *VEHICLE_LABELS}),
    ],
)
def test_labels_that_imply_an_inlier_class_exclude_the_image(classes, expected, data_root):
    layouts.write_open_images(data_root, [*PERSON_LABELS, *VEHICLE_LABELS, *OTHER_LABELS])
    assert list_outliers("openimages", classes) == expected


def test_implied_classes_do_not_apply_to_exhaustive_labels(data_root):
    layouts.write_coco(data_root)
    file = data_root / "coco/annotations/instances_val2017.json"
    file.write_text(file.read_text().replace("pizza", "bench"))
    assert list_outliers("coco", CLASSES["voc"]) == {"1", "2", "3"}


@pytest.mark.parametrize("file_name", [None, "oidv7-val-annotations-human-imagelabels.csv"])
def test_positive_image_level_labels_exclude_the_image(file_name, data_root):
    layouts.write_open_images(data_root)
    if file_name:
        (data_root / IMAGE_LABELS).rename(data_root / "openimages" / file_name)
    assert list_outliers("openimages:verified", CLASSES["voc"]) == {"Apple", "Pizza"}
    selection = splits.read_outlier_set("openimages:verified", CLASSES["voc"]).selection
    assert selection == "by rule; labels not exhaustive"


def test_paper_config_requires_image_level_labels_or_the_authors_list(data_root):
    paper_source, mini_source = (
        load_packaged_config(name).test_dataloader.dataset.outliers[1]
        for name in ("regnetx_voc", "r18_voc-mini")
    )
    layouts.write_open_images(data_root)
    (data_root / IMAGE_LABELS).write_text("ImageID,Source,LabelName,Confidence\n")
    with pytest.raises(InputError, match="labels none of the images"):
        splits.read_outlier_set(paper_source, CLASSES["voc"])
    (data_root / IMAGE_LABELS).unlink()
    with pytest.raises(InputError, match=r"boxable\.csv: is missing.*googleapis.*drive\.google"):
        splits.read_outlier_set(paper_source, CLASSES["voc"])
    selection = splits.read_outlier_set(mini_source, CLASSES["voc"]).selection
    assert selection == "by rule; labels not exhaustive, no image-level labels"

    directory = data_root / "openimages/ood_classes_rm_overlap"
    images = [{"id": "a", "file_name": layouts.write_image(directory / "images/a.jpg").name}]
    content = {"images": images, "annotations": [], "categories": []}
    layouts.write(directory / "COCO-Format/val_coco_format.json", content)
    assert splits.read_outlier_set(paper_source, CLASSES["voc"]).selection == "authors' list"
