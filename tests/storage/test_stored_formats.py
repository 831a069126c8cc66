"""Files of each released format, in tests/fixtures. They are never rewritten."""

import json
import shutil
import socket

import numpy as np
import pytest

from ffs_mmdet import api
from ffs_mmdet.engine.resume_state import read_resume_state
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.storage.literal_config import parse_config
from ffs_mmdet.storage.model_directory import read_model
from tests.training import train_model


@pytest.fixture(params=["v1", "v2", "v3"])
def fixture_directory(stored_model, request):
    return stored_model.parents[1] / request.param


def test_the_model_directory_opens_without_data_or_network(
    fixture_directory, monkeypatch, tmp_path
):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    monkeypatch.delenv("FFS_ENCODER")
    actual = api.Detector(fixture_directory / "model")(fixture_directory / "scene.png")
    expected = json.loads((fixture_directory / "predictions.json").read_text())
    assert [(box.category, box.unknown) for box in actual] == [
        (box["category"], box["unknown"]) for box in expected
    ]
    for box, stored in zip(actual, expected, strict=True):
        assert box.bbox == pytest.approx(stored["bbox"], abs=0.5)
        assert box.outlier_score == pytest.approx(stored["outlier_score"], abs=0.2)


def test_a_model_without_a_detector_opens(stored_model, monkeypatch):
    directory = stored_model.parents[1] / "v3"
    monkeypatch.delenv("FFS_ENCODER")
    expected = json.loads((directory / "verified.json").read_text())
    corners = np.array([box["corners"] for box in expected])
    actual = api.Detector(directory / "fitted-model").verify(directory / "scene.png", corners)
    for box, stored in zip(actual, expected, strict=True):
        assert box.unknown == stored["unknown"]
        assert box.unknown or box.category == stored["category"]
        assert box.outlier_score == pytest.approx(stored["outlier_score"], abs=0.2)
    signatures = read_model(directory / "fitted-model").read_training_signatures()
    assert len(signatures) == 64
    assert all(signature.thumbnail for signature in signatures)


def test_the_data_and_score_are_read(fixture_directory):
    model = read_model(fixture_directory / "model")
    assert (model.backend, model.method_score) == ("mmdetection", "energy")
    assert model.training_sources == ("@scenes:train",)
    assert model.validation_source == "@scenes:val"


def test_calibration_upgrades_the_metadata_without_loss(fixture_directory, tmp_path):
    directory = shutil.copytree(fixture_directory / "model", tmp_path / "model")
    original = json.loads((directory / "model.json").read_text())
    previous = read_model(directory)
    api.calibrate(directory, "@scenes", score="msp")
    upgraded = json.loads((directory / "model.json").read_text())
    assert upgraded["version"] == 3
    assert all(upgraded[key] == original[key] for key in ("classes", "category_ids", "training"))
    assert read_model(directory).other_calibrations == previous.calibrations


@pytest.mark.parametrize("fixture_directory", ["v1", "v2"], indirect=True)
def test_detections_files_give_their_metrics(fixture_directory):
    files = [Detections(path) for path in sorted(fixture_directory.glob("*.arrow"))]
    result, stored = (
        evaluate(files[0], files[1:]),
        json.loads((fixture_directory / "result.json").read_text()),
    )
    assert result["map"] == pytest.approx(stored["map"])
    actual, expected = (metrics["outliers"]["unknown-shapes"] for metrics in (result, stored))
    for name in ("fpr95", "auroc", "aupr", "xi"):
        assert actual[name] == pytest.approx(expected[name])

    for name, expected in stored.get("mixed", {}).items():
        for metric in ("a_ose", "unknown_recall", "map_after"):
            assert result["mixed"][name][metric] == pytest.approx(expected[metric])


def test_resume_state_continues_training(stored_model, tmp_path):
    fixture_directory = stored_model.parent
    state = shutil.copy(fixture_directory / "resume/iter_2.pth", tmp_path)
    config = parse_config((fixture_directory / "resume/config.py").read_text(), fixture_directory)
    config["train_cfg"]["max_iters"] = 3
    model = train_model({**config, "resume": True}, tmp_path)
    stored = read_resume_state(state)["state_dict"]
    updates = [
        (stored[name] - value).abs().max()
        for name, value in model.read_weights().items()
        if "weight" in name
    ]
    assert model.directory.training["iterations"] == 3
    assert 0 < max(updates) < 0.002
