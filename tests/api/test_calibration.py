import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ffs_mmdet import api, cli
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.inference import training_sample
from ffs_mmdet.inference.calibration import calibrate_predictor
from ffs_mmdet.storage.model_directory import read_model


def test_unlabeled_images_set_the_rate_and_training_images_are_excluded(model, tmp_path):
    directory = shutil.copytree(ensure_generated("scenes") / "val", tmp_path / "images")
    images = sorted(directory.iterdir())
    expected = api.calibrate(model, directory, acceptance=80)
    results = api.Detector(model).batch(images)
    acceptance = np.mean([not box.unknown for boxes in results for box in boxes])
    assert acceptance == pytest.approx(0.8, abs=0.02)
    for training_image in sorted((ensure_generated("scenes") / "train").iterdir())[:40]:
        shutil.copy(training_image, directory / f"renamed {training_image.name}")
    assert api.calibrate(model, directory, acceptance=0.8) == expected


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("@scenes:train", {}, "trained on all"),
        ("@unknown-shapes", {}, "does not know"),
        ("@scenes", {"acceptance": 0}, "acceptance must be above 0"),
        ("@scenes", {"acceptance": 1.5}, "a percentage from 50, got 1.5"),
        ("@scenes", {"confidence": 1.0}, "nothing to calibrate on"),
    ],
)
def test_refused_calibration_leaves_the_model_unchanged(model, data, options, cause):
    metadata = (model / "model.json").read_bytes()
    with pytest.raises(api.InputError, match=cause):
        api.calibrate(model, data, **options)
    assert (model / "model.json").read_bytes() == metadata


def test_too_few_boxes_do_not_replace_the_threshold(model, tmp_path):
    (tmp_path / "images").mkdir()
    shutil.copy(ensure_generated("scenes") / "val/0000.png", tmp_path / "images")
    expected = read_model(model).calibration
    with pytest.raises(api.InputError, match="needs 19 or more"):
        api.calibrate(model, tmp_path / "images")
    with pytest.raises(api.InputError, match="needs 999 or more"):
        api.calibrate(model, "@scenes", acceptance=0.999)
    assert read_model(model).calibration == expected


def test_settings_persist_and_the_previous_threshold_can_be_restored(model):
    first = api.calibrate(model, "@scenes", acceptance=0.8)
    runner = CliRunner()
    output = runner.invoke(cli.app, ["calibrate", str(model), "@scenes", "--confidence=0.3"]).stdout
    second = read_model(model).calibration
    assert (second.acceptance, second.confidence_cut) == (0.8, 0.3)
    assert all(f"above {item.threshold:.4g}" in output for item in (first, second))
    assert runner.invoke(cli.app, ["calibrate", str(model), "--restore"]).exit_code == 0
    assert read_model(model).calibration == first
    assert api.restore_calibration(model) == second


def test_refitted_score_never_keeps_the_old_threshold(model, monkeypatch):
    monkeypatch.setattr(training_sample, "MAX_OBJECTS_PER_CLASS", 60)
    original = api.calibrate(model, "@scenes", score="knn")
    state_file = model / "scores/knn.safetensors"
    original_state = state_file.read_bytes()
    refitted = api.calibrate(model, "@scenes", score="knn", fit_on="@clips:train")
    assert state_file.read_bytes() != original_state
    assert refitted.threshold != original.threshold
    assert api.restore_calibration(model) == original == api.Detector(model).calibration
    assert state_file.read_bytes() == original_state
    shutil.copy(model / "previous/knn.safetensors", state_file)
    assert api.Detector(model).calibration.threshold == refitted.threshold


def change_weights(model):
    checkpoint = torch.load(model / "weights.pth")
    checkpoint["state_dict"]["roi_head.bbox_head.fc_cls.bias"] += 3
    torch.save(checkpoint, model / "weights.pth")


def test_calibration_is_bound_to_the_weights(model):
    original = api.calibrate(model, "@scenes")
    api.calibrate(model, "@scenes", score="msp")
    change_weights(model)
    with pytest.raises(api.InputError, match="weights have changed"):
        api.Detector(model)
    recalibrated = api.calibrate(model, "@scenes", score="energy")
    assert recalibrated.threshold == pytest.approx(original.threshold - 3, abs=0.2)
    assert read_model(model).calibrations == {"energy": recalibrated}


def test_model_replaced_during_calibration_is_not_written_to(model, monkeypatch):
    def calibrate_and_replace(*arguments):
        result = calibrate_predictor(*arguments)
        change_weights(model)
        return result

    monkeypatch.setattr("ffs_mmdet.api.calibration.calibrate_predictor", calibrate_and_replace)
    metadata = (model / "model.json").read_bytes()
    with pytest.raises(api.InputError, match="replaced during calibration"):
        api.calibrate(model, "@scenes")
    assert (model / "model.json").read_bytes() == metadata


def test_read_only_model_is_refused_before_any_work(model, monkeypatch):
    def refuse_write(**_options):
        raise PermissionError(13, "Permission denied")

    # File modes do not restrict root.
    monkeypatch.setattr("ffs_mmdet.storage.model_updates.TemporaryFile", refuse_write)
    with pytest.raises(api.InputError, match=r"cannot be written \(Permission denied\)"):
        api.calibrate(model, "missing data")
