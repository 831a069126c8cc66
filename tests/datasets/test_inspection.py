import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ffs_mmdet import api
from ffs_mmdet.datasets.summary import format_summary
from tests.datasets.templates import SIZE, format_voc, write_dataset, write_image
from tests.layouts import write


@pytest.fixture
def data(tmp_path):
    root, rng = tmp_path / "data", np.random.default_rng(0)
    splits = write_dataset(root, format_voc, "{s}/{n}.png", "{s}/{n}.xml")
    for path in (*splits["train"], *splits["val"]):
        Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).resize((SIZE, SIZE)).save(path)
    shutil.copy(root / "train/0.png", root / "val/3.png")
    (root / "train/1.png").unlink()
    (root / "val/0.png").write_bytes(b"")
    write_image(root / "extra/a.png")
    return root


def test_the_command_prints_json_and_draws_without_torch(data):
    script = "import sys; sys.modules['torch'] = None; from ffs_mmdet.cli import main; main()"
    write(data / "val/0.xml", "<annotation/>")
    command = [sys.executable, "-c", script, "inspect", data, "--json", "--out", data]
    summary = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert summary["format"] == "VOC"
    assert summary["splits"]["train"] == {
        "image_count": 3,
        "box_count": 3,
        "images_without_boxes": 0,
        "classes": {
            "bolt": {"image_count": 2, "box_count": 2},
            "hex nut": {"image_count": 1, "box_count": 1},
        },
    }
    assert summary["near_duplicates"] == [
        {"images": [f"{data}/train/0.png", f"{data}/val/3.png"], "splits": ["train", "val"]}
    ]
    assert [(flaw["file"], flaw["action"]) for flaw in summary["flaws"]] == [
        (f"{data}/train/1.xml", "image skipped"),
        (f"{data}/extra", "not used"),
        (f"{data}/val/0.png", "must be fixed"),
    ]
    red, _, blue = np.asarray(Image.open(data / "samples.jpg"), int).T
    assert (blue - red > 100).sum() > 1000  # the boxes, on gray images
    assert api.inspect(data).to_dict() == summary


def test_an_unreadable_split_does_not_hide_the_others(data):
    for file in data.glob("val/*.xml"):
        write(file, "<annotation>")
    summary = api.inspect(data)
    assert (list(summary.splits), list(summary.errors)) == (["train"], ["val"])
    assert "4 of 4 images are flawed" in format_summary(summary)


def test_a_users_file_is_not_overwritten(data):
    write(data / "samples.jpg", "the user's")
    with pytest.raises(api.InputError, match="already exists"):
        api.inspect(data, out=data)
    assert (data / "samples.jpg").read_text() == "the user's"
