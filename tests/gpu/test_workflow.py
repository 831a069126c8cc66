"""Training, resuming, calibration and prediction on the CUDA branches, on a GPU if there is one."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from mmengine.hooks import Hook

from benchmarks.regression import load_demo_config
from ffs_mmdet import api
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.scores import SCORES
from ffs_mmdet.storage.literal_config import format_config
from ffs_mmdet.storage.model_directory import read_model
from tests import layouts
from tests.training import (
    METHODS,
    InterruptAfter,
    TrainingInterrupted,
    make_demo_config,
    requires_gpu,
    train_model,
)

shares_model = pytest.mark.xdist_group("cuda_branches_model")
# A CPU repeats a training exactly. A GPU's atomic additions change the rounding between runs.
RESUME_TOLERANCE = 0.2 if torch.cuda.is_available() else 0


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """FFS, interrupted once, and then calibrated."""
    config, work_dir = load_demo_config("ffs"), tmp_path_factory.mktemp("cuda_branches")
    config.merge_from_dict(
        {
            "cuda_branches": True,
            "train_cfg.max_iters": 150,
            "model.roi_head.start_iter": 100,
            "default_hooks.checkpoint.interval": 55,
        }
    )
    with pytest.raises(TrainingInterrupted):
        train_model(config, work_dir, InterruptAfter(112))
    path = train_model(config, work_dir, InterruptAfter(1)).directory.path
    api.calibrate(path, "@scenes", score="energy")
    return path


class CopyWorkDirectory(Hook):
    """Leaves the state of an interrupted run, whose rounding so far was this run's."""

    def __init__(self, iterations, destination):
        self.iterations, self.destination = iterations, destination

    def after_train_iter(self, runner, **_):
        if runner.iter + 1 == self.iterations:
            shutil.copytree(runner.work_dir, self.destination)


@pytest.mark.parametrize("method", METHODS)
def test_resumed_training_matches_uninterrupted(method, tmp_path):
    settings = {"default_hooks.checkpoint.interval": 3, "speedups.mixed_precision": False}
    config = make_demo_config(method, iterations=5, start=1, cuda_branches=True, **settings)
    copy_state = CopyWorkDirectory(4, tmp_path / "resumed")
    expected = train_model(config, tmp_path / "uninterrupted", copy_state).read_weights()
    checkpoint = torch.load(tmp_path / "resumed/iter_3.pth", "cpu")["state_dict"]
    actual = train_model(config, tmp_path / "resumed", InterruptAfter(1)).read_weights()

    def compute_distance(weights):
        names = [name for name in expected if name.endswith("weight")]
        return torch.cat([(weights[name] - expected[name]).flatten() for name in names]).norm()

    assert compute_distance(checkpoint) > 0
    assert compute_distance(actual) <= RESUME_TOLERANCE * compute_distance(checkpoint)


@shares_model
def test_trained_model_detects(model_directory):
    assert read_model(model_directory).calibrations["energy"].boxes > 100
    assert api.evaluate(model_directory, "@scenes", "@unknown-shapes")["ap50"] > 70


@shares_model
@pytest.mark.parametrize("score", sorted(set(SCORES) - {"disagreement"}))
def test_calibrated_acceptance_holds_in_prediction(score, model_directory, tmp_path):
    if not torch.cuda.is_available() and score not in ("energy", "knn"):
        pytest.skip("on a CPU, tests/api/test_scores.py runs the same code for this score")
    api.calibrate(model_directory, "@scenes", score=score, acceptance=0.8)
    summary = api.predict(
        model_directory, ensure_generated("scenes") / "val", tmp_path, proposals=False
    )
    assert summary.failures == []
    # Overlapping unknown boxes are merged, so they do not count all rejected boxes.
    box_count = read_model(model_directory).calibrations[score].boxes
    assert summary.known / box_count == pytest.approx(0.8, abs=0.02)
    boxes = json.loads((tmp_path / "predictions.json").read_text())
    assert np.isfinite([box["outlier_score"] for box in boxes]).all()


@requires_gpu
@pytest.mark.parametrize(("method", "score"), [("ffs", "verifier"), ("dbea_dino", "disagreement")])
def test_api_trains_and_calibrates(method, score, tmp_path):
    metrics = api.train("@scenes", tmp_path / "model", method=method, score=score, detector="tiny")
    assert metrics["ap50"] > 50
    assert metrics["calibration"]["score"] == score


@requires_gpu
def test_the_default_detector_trains_and_predicts(tmp_path, monkeypatch):
    encoder = layouts.write_dinov2(tmp_path / "encoder", width=32, patch=14)
    monkeypatch.setenv("FFS_ENCODER", str(encoder))
    assert api.train("@scenes", tmp_path / "model", iterations=120, image_size=84)["ap50"] > 50
    summary = api.predict(tmp_path / "model", ensure_generated("scenes") / "val", tmp_path / "out")
    assert summary.known > summary.unknown


@requires_gpu
@pytest.mark.parametrize("method", ["ffs", "gan"])
def test_training_under_nccl(method, tmp_path):
    (tmp_path / "config.py").write_text(format_config(make_demo_config(method).to_dict()))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=1"]
    arguments = [tmp_path / "config.py", "--work-dir", tmp_path, "--launcher", "pytorch"]
    subprocess.run([*torchrun, "-m", "ffs_mmdet.tools.train", *arguments], check=True, timeout=300)
    assert read_model(tmp_path).training["final"]["loss_outlier"] > 0
