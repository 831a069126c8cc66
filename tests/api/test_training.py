import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ffs_mmdet import api
from ffs_mmdet.api.config_scaling import choose_detector, scale_config
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from tests import exports
from tests.layouts import write_image
from tests.training import METHODS, assert_same_weights

FFS, MIM = (Path(sys.executable).with_name(name) for name in ("ffs", "mim"))
SHORT_TRAINING = {"detector": "tiny", "iterations": 20}


def read_weights(model):
    return MMDetectionModel(model).read_weights()


def test_hold_out_training_gives_the_same_model_as_mim(tmp_path):
    out = tmp_path / "my model"
    options = ["--detector", "tiny", "--iterations", "100", "--hold-out", "Triangle", "--json"]
    process = subprocess.run(
        [FFS, "train", ensure_generated("scenes"), "--out", out, *options],
        capture_output=True,
        check=True,
    )
    metrics = json.loads(process.stdout)
    assert metrics.pop("calibration")["acceptance"] == 0.95
    assert metrics == json.loads((out / "metrics.json").read_text())
    assert metrics["ap50"] > 50
    assert metrics["outliers"]["held-out"]["auroc"] > 50
    assert 0 < metrics["mixed"]["held-out"]["unknown_recall"] <= 100
    assert all(
        str(tmp_path) not in (out / name).read_text() for name in ("config.py", "model.json")
    )
    assert api.Detector(out).classes == ("disc", "square")
    environment = {**os.environ, "PATH": f"{FFS.parent}{os.pathsep}{os.environ['PATH']}"}
    command = [MIM, "train", "ffs_mmdet", out / "config.py", "--work-dir", tmp_path / "again"]
    subprocess.run(command, check=True, env=environment, capture_output=True)
    first, retrained = read_model(out), read_model(tmp_path / "again")
    assert_same_weights(read_weights(first), read_weights(retrained))
    assert (first.default_score, retrained.calibration) == (
        "verifier",
        first.calibrations["energy"],
    )


def test_training_resumes_after_sigkill_and_a_full_disk(tmp_path):
    exports.write_roboflow_coco(data := tmp_path / "data")
    options = ["--detector", "tiny", "--iterations", "60"]
    command = [FFS, "train", data, "--out", tmp_path / "model", *options]
    work_dir = tmp_path / "model.work"
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(work_dir.glob("iter_12.pth")):
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "model").exists()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    failed_process = subprocess.run(
        command, capture_output=True, text=True, preexec_fn=limit_file_size
    )
    assert failed_process.returncode == 1
    assert "File too large: " in failed_process.stderr and "Traceback" not in failed_process.stderr
    assert "Resumed from" in subprocess.run(command, capture_output=True, text=True).stderr
    api.train(data, tmp_path / "whole", detector="tiny", iterations=60)
    resumed, uninterrupted = (read_model(tmp_path / name) for name in ("model", "whole"))
    assert_same_weights(read_weights(resumed), read_weights(uninterrupted))
    assert resumed.category_ids == (7, 90)
    assert not list(work_dir.glob("*.pth*"))


def test_overwrite_is_required_and_archives_the_previous_model(model, tmp_path):
    exports.write_kitti(data := tmp_path / "data")
    with pytest.raises(api.InputError, match="--overwrite"):
        api.train(data, model, **SHORT_TRAINING)
    with pytest.raises(api.InputError, match="already exists"):
        api.train(data, data, overwrite=True, **SHORT_TRAINING)
    data = data.rename(model / "data")
    (model / "notes.txt").write_text("mine")
    api.train(data, model, overwrite=True, method="VOS+", **SHORT_TRAINING)
    assert data.is_dir() and (model / "notes.txt").read_text() == "mine"
    moved = model.rename(tmp_path / "moved")
    assert read_model(moved).training_sources == (f"{moved}/data:@train",)
    (earlier,) = tmp_path.glob("model.work/earlier_*/model")
    assert len(read_model(moved).classes) == 2
    assert len(read_model(earlier).classes) == 3


def test_every_bad_image_is_named_before_training(tmp_path):
    exports.write_labelimg_voc(data := tmp_path / "data")
    (data / "1.png").write_bytes((data / "1.png").read_bytes()[:100])
    (data / "2.xml").write_text((data / "2.xml").read_text().replace(">96<", ">960<"))
    with pytest.raises(api.InputError) as raised:
        api.train(data, tmp_path / "model", **SHORT_TRAINING)
    assert "1.png: cannot be read" in str(raised.value)
    assert "2.png: has 96 x 64 pixels, but was labeled at 960 x 64" in str(raised.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hold_out": ["cat"]}, "has no class 'cat'"),
        ({"score": "disagreement"}, "needs the two heads"),
        ({"hold_out": exports.NAMES}, "no image of the train part"),
        ({"method": "stud"}, "choose from csi, dbea_dino, dino, energy, ffs, gan, vos, vos_plus"),
    ],
)
def test_bad_options(options, cause, tmp_path):
    exports.write_ultralytics(tmp_path / "data")
    with pytest.raises(api.InputError, match=cause):
        api.train(tmp_path / "data", tmp_path / "model", **SHORT_TRAINING, **options)


def test_unlabeled_images_are_refused(tmp_path):
    write_image(tmp_path / "data/a.png")
    with pytest.raises(api.InputError, match="has no labeled objects"):
        api.train(tmp_path / "data", tmp_path / "model")


def scale_config_for(method, detector, count, size, side):
    images = [ImageRecord(Path("a"), (Annotation("a", (0, 0, side, side)),), size)] * count
    return scale_config(method, detector, ["a"], images, None)


@pytest.mark.parametrize(
    ("count", "size", "side", "iterations", "long_side"),
    [
        (2501, (500, 375), 150, 2000, 320),
        (10_004, (1242, 375), 40, 4000, 800),
        (20, (100, 100), 50, 300, 128),
    ],
)
def test_schedule_and_size_follow_the_data(count, size, side, iterations, long_side):
    config = scale_config_for("ffs", "r18", count, size, side)
    assert config.train_cfg.max_iters == iterations
    assert config.model.roi_head.start_iter == iterations * 11 // 16
    for loader in (config.train_dataloader, config.test_dataloader):
        assert loader.dataset.pipeline[1]["scale"] == (long_side, long_side)


@pytest.mark.parametrize(
    ("size", "side", "long_side"),
    [((500, 375), 150, 392), ((640, 480), 64, 560), ((4000, 3000), 40, 784)],
)
def test_dinov2_enlarges_small_objects_to_four_tokens(size, side, long_side):
    config = scale_config_for("ffs", "dinov2", 100, size, side)
    for loader in (config.train_dataloader, config.test_dataloader):
        assert loader.dataset.pipeline[1]["scale"] == (long_side, long_side)


@pytest.mark.parametrize(
    ("method", "score", "device", "expected"),
    [
        ("ffs", None, "cpu", "dinov2"),
        ("VOS+", "knn", "cuda", "dinov2"),
        ("a_plugin", None, "cpu", "dinov2"),
        ("ffs", "safe", "cpu", "r18"),
        ("csi", None, "cpu", "r18"),
        ("DBEA-DINO", None, "cuda", "r50"),
    ],
)
def test_default_detector_supports_the_method_and_score(method, score, device, expected):
    assert choose_detector(method, score, device) == expected


def test_box_limits_follow_the_densest_image():
    annotations = (Annotation("a", (0, 0, 9, 9)),) * 500
    images = [ImageRecord(Path("a"), annotations, (640, 640))]
    test_config = scale_config("ffs", "r18", ["a"], images, None).model.test_cfg
    assert min(test_config.rcnn.max_per_img, test_config.rpn.max_per_img) >= 1000
    assert scale_config("dino", "r18", ["a"], images, None).model.test_cfg.max_per_img == 1000


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"stud"}))
def test_resnet_50_keeps_the_papers_schedule_in_images_seen(method):
    config = scale_config_for(method, "r50", 16_551, (500, 375), 150)
    assert config.param_scheduler[1].milestones == [48_000, 64_000]
    assert config.optim_wrapper.optimizer.lr == 0.005
