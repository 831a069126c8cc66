import shutil

import pytest

from ffs_mmdet import api
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.model_files import write_mmdetection_model
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError

pytestmark = pytest.mark.xdist_group("trained")


@pytest.fixture
def directory(ffs_work_dir, tmp_path):
    return shutil.copytree(ffs_work_dir / "model", tmp_path / "moved")


def test_moved_model_opens_and_builds_no_synthesizer_for_inference(directory):
    model = read_model(directory)
    assert model.classes == ("disc", "square", "triangle")
    model = MMDetectionModel(model)
    assert model.build_detector().roi_head.synthesizer is None
    assert model.build_detector(with_method=True).roi_head.synthesizer is not None


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("config.py", "default_scope =", "import os\ndefault_scope =", "plain values only"),
        ("config.py", "'mmdet'", "print('ran')", "plain values only"),
        ("config.py", "'FPN'", "'os.system'", "neither a registered name"),
        ("config.py", "'num_classes': 3", "'num_classes': 4", "does not fit the config"),
        ("model.json", '"version": 3', '"version": 4', "needs a newer"),
        ("model.json", "{", "", "damaged"),
    ],
)
def test_a_changed_directory_is_refused(directory, file, old, new, message):
    (directory / file).write_text((directory / file).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        MMDetectionModel(read_model(directory)).build_detector()


def test_a_model_is_never_overwritten(directory):
    with pytest.raises(InputError, match="already exists"):
        write_mmdetection_model(directory, config={}, weights={}, classes=[], training={})


def test_zeroed_block_in_the_weights_is_detected(directory):
    content = bytearray((directory / "weights.pth").read_bytes())
    content[len(content) // 2 : len(content) // 2 + 512] = bytes(512)
    (directory / "weights.pth").write_bytes(content)
    with pytest.raises(InputError, match=r"weights\.pth: damaged"):
        MMDetectionModel(read_model(directory)).read_weights()


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("model.json", '"threshold": ', '"threshold": "high", "x": '),
        ("model.json", '"threshold": ', '"threshold": NaN, "threshold_": '),
        ("model.json", '"classes": [', '"classes": 3, "x": ['),
        ("model.json", '"version": 1', '"version": "1"'),
        ("config.py", "\nmodel =", "\nother ="),
        ("config.py", "'depth': 18", "'depth': 19"),
        ("config.py", "\ntest_dataloader =", "\nother ="),
        ("config.py", "\nmodel =", "\nx = " + "[" * 5000 + "\nmodel ="),
    ],
    ids=range(8),
)
def test_edited_files_give_no_traceback(stored_model, tmp_path, file, old, new):
    directory = shutil.copytree(stored_model, tmp_path / "model")
    text = (directory / file).read_text()
    assert old in text
    (directory / file).write_text(text.replace(old, new))
    with pytest.raises(InputError, match=str(directory)):
        api.Detector(directory)
