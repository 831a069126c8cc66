"""One two-rank run of a user's config, with MMDetection's distributed options."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.profile import ROOT
from ffs_mmdet.datasets import splits
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.inference.batching import detect_in_batches
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import TRAINED_ON_FILE, read_model
from ffs_mmdet.utils.files import compute_digest

CONFIG = """
_base_ = ["ffs_mmdet::energy/energy_tiny_demo.py"]
custom_imports = dict(imports=["ffs_mmdet.plugin", "tests.engine.slow_rank"])
custom_hooks = [dict(type="DelayRankZero")]
sync_bn = "torch"
model_wrapper_cfg = dict(type="MMDistributedDataParallel", gradient_as_bucket_view=True)
auto_scale_lr = dict(base_batch_size=16)
speedups = dict(mixed_precision=False)
train_cfg = dict(max_iters=2)
# With `save_best`, all ranks validate after the last step, before rank 0 calibrates.
default_hooks = dict(checkpoint=dict(save_best="ffs/map", rule="greater"))
val_evaluator = dict(out_dir={output_directory!r})
"""


@pytest.fixture(scope="module")
def work_dir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distributed")
    config = directory / "user.py"
    config.write_text(CONFIG.format(output_directory=str(directory / "detections")))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    arguments = [config, "--work-dir", directory, "--launcher", "pytorch", "--auto-scale-lr"]
    command = [*torchrun, "-m", "ffs_mmdet.tools.train", *arguments]
    subprocess.run(command, check=True, timeout=300, cwd=ROOT)
    return directory


def test_speedups_apply_with_sync_bn_and_a_model_wrapper(work_dir):
    log = "".join(path.read_text() for path in work_dir.glob("*/*.log"))
    assert "sparse_rpn" in log and "batched_inference" in log


def test_auto_scale_lr_uses_the_total_batch_size(work_dir):
    assert float((work_dir / "learning_rate.txt").read_text()) == pytest.approx(3e-3 * 4 / 16)


def test_hash_shards_cover_every_training_image(work_dir):
    model = read_model(work_dir)
    images = splits.read_training_set(["@scenes:train"], model.classes).images
    actual = (model.path / TRAINED_ON_FILE).read_text().split()
    assert set(actual) == {compute_digest(image.path) for image in images}


def test_validation_gathers_each_image_once(work_dir):
    model = read_model(work_dir)
    (inliers,) = splits.read_evaluation_sets("@scenes:val", [], model.classes)
    batches = detect_in_batches(Predictor(model).backend, inliers.images)
    expected = [boxes[~boxes.proposal] for batch in batches for boxes in batch.predictions]
    detections = Detections(work_dir / "detections/inliers.arrow")
    actual = detections.read_boxes().group_by_image(range(len(detections)))
    for actual_boxes, expected_boxes in zip(actual, expected, strict=True):
        maxima = [boxes.confidence.max() for boxes in (actual_boxes, expected_boxes)]
        np.testing.assert_allclose(*maxima, rtol=1e-4)
