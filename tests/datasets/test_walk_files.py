import json

import pytest

from ffs_mmdet.datasets.image_io import walk_files
from ffs_mmdet.utils.outputs import mark_outputs

DETECTION = {"file_name": "a.jpg", "bbox": [1, 2, 3, 4], "outlier_score": 0.5, "unknown": False}


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def list_names(directory):
    return [path.relative_to(directory).as_posix() for path in walk_files(directory)]


def test_files_are_sorted_as_paths_without_hidden_and_system_entries(tmp_path):
    names = ["b.jpg", "a/z.txt", "a.jpg", "a-b/c.jpg", "B.JPG"]
    create_files(tmp_path, *names, "._b.jpg", ".git/a.jpg", "__MACOSX/a.jpg")
    assert walk_files(tmp_path) == sorted(tmp_path / name for name in names)


def test_links_are_followed_except_in_cycles(tmp_path):
    create_files(tmp_path, "data/a.jpg", "store/b.jpg", "unrelated.jpg")
    links = {
        "data/train": "store",
        "data/val": "store",
        "data/parent": ".",
        "store/back": "data",
        "data/broken.jpg": "missing.jpg",
        "data/loop.jpg": "data/loop.jpg",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    expected = ["a.jpg", "broken.jpg", "loop.jpg", "train/b.jpg", "val/b.jpg"]
    assert list_names(tmp_path / "data") == expected


def test_marked_files_and_directories_are_skipped(tmp_path):
    create_files(tmp_path, "a.png", "gallery.png", "sheets/deep/1.png", "other/gallery.png")
    mark_outputs(tmp_path / "gallery.png", tmp_path / "sheets")
    (tmp_path / "sheets").rename(tmp_path / "renamed")
    assert list_names(tmp_path) == ["a.png", "other/gallery.png"]


@pytest.mark.parametrize(
    ("predictions", "is_skipped"),
    [
        (f"[\n{json.dumps(DETECTION)}\n]\n", True),
        ("[\n]\n", True),
        (json.dumps([{"image_id": 1, "bbox": [1, 2, 3, 4]}]), False),
    ],
)
def test_unmarked_drawings_are_skipped_only_beside_our_predictions(
    predictions, is_skipped, tmp_path
):
    create_files(tmp_path, "out/drawn/a.jpg")
    (tmp_path / "out/predictions.json").write_text(predictions)
    assert ("out/drawn/a.jpg" not in list_names(tmp_path)) == is_skipped
