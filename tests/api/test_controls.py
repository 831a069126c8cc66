"""The device, the batch size, the confidence threshold, the frame stride and the image size."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ffs_mmdet import api
from ffs_mmdet.api.config_scaling import scale_config
from ffs_mmdet.backends.mmdetection.backend import MMDetectionBackend
from ffs_mmdet.cli import app
from ffs_mmdet.datasets.image_io import find_images, read_rgb
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from ffs_mmdet.utils.device import resolve_device
from ffs_mmdet.utils.errors import InputError
from tests.videos import probe_video, write_video

SCENES = find_images(ensure_generated("scenes") / "val")[:7]


def run_predict(model, inputs, out, *options):
    arguments = ["predict", model, *inputs, "--out", out, *options]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads((out / "predictions.json").read_text())


def test_device_names_are_resolved_or_refused(monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    assert list(map(resolve_device, ["CPU", "cuda", "cuda:1", "0"])) == [
        "cpu",
        "cuda",
        "cuda:1",
        "cuda:0",
    ]
    with pytest.raises(InputError, match="cuda:2 is not available: torch finds 2"):
        resolve_device("cuda:2")
    with pytest.raises(InputError, match="must be cpu, cuda or cuda:INDEX, got 'gpu'"):
        resolve_device("gpu")


def test_cpu_is_used_although_the_default_is_a_gpu(tmp_path, monkeypatch):
    # No machine has this device, so a step that ignores the argument fails.
    monkeypatch.setattr("ffs_mmdet.utils.device.get_default_device", lambda: "cuda:99")
    monkeypatch.setattr("ffs_mmdet.inference.training_sample.MAX_OBJECTS", 12)
    model = tmp_path / "model"
    options = {"detector": "tiny", "iterations": 60, "image_size": 64, "confidence": 0.05}
    result = api.train("@scenes:val", model, device="cpu", batch_size=2, **options)
    assert result["calibration"]["confidence_cut"] == 0.05
    assert "\ndevice" not in (model / "config.py").read_text()
    assert run_predict(model, SCENES, tmp_path / "out", "--device", "cpu")


def test_batch_size_and_confidence_apply_to_prediction(stored_model, tmp_path, monkeypatch):
    batch_sizes, predict_boxes = [], MMDetectionBackend.predict_boxes

    def record_batch(backend, images):
        batch_sizes.append(len(images))
        return predict_boxes(backend, images)

    monkeypatch.setattr(MMDetectionBackend, "predict_boxes", record_batch)
    entries = run_predict(stored_model, SCENES, tmp_path, "--confidence", 0.05)
    scores = sorted(entry["score"] for entry in entries)
    threshold = (scores[-3] + scores[-4]) / 2
    entries = run_predict(
        stored_model, SCENES, tmp_path, "--confidence", threshold, "--batch-size", 3
    )
    assert len(entries) == 3
    api.Detector(stored_model, batch_size=4).batch(SCENES)
    assert batch_sizes == [7, 3, 3, 1, 4, 3]


def test_frame_stride_keeps_frame_numbers_and_duration(stored_model, tmp_path):
    video = write_video(tmp_path / "a.mp4", [read_rgb(SCENES[0])] * 9, rate=10)
    entries = run_predict(stored_model, [video], tmp_path / "out", "--frame-stride", 3)
    assert {entry["frame"] for entry in entries} == {0, 3, 6}
    (drawing,) = (tmp_path / "out/drawn").glob("*.mp4")
    _, duration, timestamps = probe_video(drawing)
    assert timestamps == pytest.approx([0, 0.3, 0.6])
    assert duration == pytest.approx(0.9)


@pytest.mark.parametrize("detector", ["r18", "r50"])
def test_training_sizes_reach_the_config(detector):
    images = [ImageRecord(Path("a"), (Annotation("a", (0, 0, 99, 99)),), (500, 375))] * 6400
    small, large = (
        scale_config("ffs", detector, ["a"], images, None, batch_size=size, image_size=416)
        for size in (2, 4)
    )
    assert (small.train_dataloader.total_batch_size, large.train_dataloader.total_batch_size) == (
        2,
        4,
    )
    assert large.optim_wrapper.optimizer.lr == pytest.approx(2 * small.optim_wrapper.optimizer.lr)
    assert small.train_cfg.max_iters == pytest.approx(2 * large.train_cfg.max_iters, abs=10)
    for loader in (small.train_dataloader, small.test_dataloader):
        resizes = [step for step in loader.dataset.pipeline if "Resize" in str(step)]
        assert [step["scale"] for step in resizes] == [(416, 416)]


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"frame_stride": 0}, {"confidence": 50}, {"device": "tpu"}]
)
def test_invalid_control_is_named(options, stored_model, tmp_path):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        api.predict(stored_model, SCENES, tmp_path, **options)
