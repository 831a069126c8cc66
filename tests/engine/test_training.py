import pickle
import subprocess
import sys

import pytest
import torch
from mmengine.hub import get_config

from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.compat.checkpoints import read_checkpoint
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.engine.data_pipeline import ImageDataset
from ffs_mmdet.storage.literal_config import format_config
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import DivergedError, InputError
from tests.training import (
    InterruptAfter,
    TrainingInterrupted,
    assert_same_weights,
    build_test_runner,
    make_demo_config,
    train_model,
)

CHECKPOINT_EVERY_TWO_STEPS = {"default_hooks.checkpoint.interval": 2}


def test_resuming_loads_no_skipped_batch(tmp_path, monkeypatch):
    config = make_demo_config("energy", **CHECKPOINT_EVERY_TWO_STEPS)
    with pytest.raises(TrainingInterrupted):
        train_model(config, tmp_path, InterruptAfter(5))
    loaded, load = [], ImageDataset.__getitem__
    monkeypatch.setattr(
        ImageDataset, "__getitem__", lambda *args: loaded.append(args) or load(*args)
    )
    train_model(config, tmp_path)
    assert len(loaded) == 2 * 4


def test_changed_config_restarts_and_archives_the_previous_model(tmp_path):
    other_config = make_demo_config("ffs", **{"model.roi_head.alpha": 0.5})
    first = train_model(make_demo_config("ffs"), tmp_path / "a").read_weights()
    second = train_model(other_config, tmp_path / "a").read_weights()
    assert_same_weights(second, train_model(other_config, tmp_path / "b").read_weights())
    (archive_directory,) = (tmp_path / "a").glob("earlier_*")
    assert_same_weights(first, MMDetectionModel(read_model(archive_directory)).read_weights())


def test_resume_with_workers_matches_a_run_without_workers(tmp_path):
    config = make_demo_config("ffs", cuda_branches=True, **CHECKPOINT_EVERY_TWO_STEPS)
    with pytest.raises(TrainingInterrupted):
        train_model(config, tmp_path / "a", InterruptAfter(3))
    runner = build_test_runner(config, tmp_path / "a")
    runner.train()
    assert runner.train_dataloader.num_workers > 0
    config.train_dataloader.num_workers = 0
    expected = train_model(config, tmp_path / "b")
    actual = MMDetectionModel(read_model(tmp_path / "a"))
    assert_same_weights(expected.read_weights(), actual.read_weights())
    assert actual.directory.training == expected.directory.training


def test_divergence_stops_the_run_and_leaves_no_model(tmp_path):
    with pytest.raises(DivergedError, match="not finite"):
        train_model(make_demo_config("energy", **{"optim_wrapper.optimizer.lr": 1e30}), tmp_path)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("method", ["gan", "stud", "ffs", "vos"])
def test_two_ranks_train_when_one_has_batches_without_objects(method, tmp_path):
    config = make_demo_config(method, **{"train_dataloader.total_batch_size": 2})
    config.custom_imports.imports.append("tests.engine.empty_rank")
    config.custom_hooks = [{"type": "RemoveGroundTruthOnRankOne", "iterations": [2, 3, 4]}]
    (tmp_path / "config.py").write_text(format_config(config.to_dict()))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    arguments = [tmp_path / "config.py", "--work-dir", tmp_path, "--launcher", "pytorch"]
    subprocess.run([*torchrun, "-m", "ffs_mmdet.tools.train", *arguments], check=True, timeout=300)
    assert read_model(tmp_path).training["final"]["loss_outlier"] > 0


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_loading_weights_runs_no_code(tmp_path):
    marker_path = tmp_path / "ran"
    torch.save(
        {"state_dict": {"a": torch.ones(1)}, "history": Payload(marker_path)}, tmp_path / "a.pth"
    )
    (tmp_path / "b.pth").write_bytes(pickle.dumps(Payload(marker_path)))
    assert read_checkpoint(tmp_path / "a.pth")["state_dict"]["a"] == 1
    with pytest.raises(InputError, match=r"b\.pth"):
        read_checkpoint(tmp_path / "b.pth")
    assert not marker_path.exists()


def test_a_stock_config_trains_by_epochs_and_resumes_exactly(tmp_path):
    """With MMDetection's own dataset, loop, hooks and metric."""
    config = get_config("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    demo_config = make_demo_config("ffs")
    config.model, config.randomness = demo_config.model, demo_config.randomness
    config.train_cfg.max_epochs = 2
    for split, loader in (("train", config.train_dataloader), ("val", config.val_dataloader)):
        files = {"ann_file": f"annotations/instances_{split}.json", "data_prefix": {"img": split}}
        loader.dataset.update(files, data_root=str(ensure_generated("scenes")), indices=6)
        loader.dataset.metainfo = {"classes": demo_config.classes}
        next(step for step in loader.dataset.pipeline if step.type == "Resize").scale = (64, 64)
    config.val_evaluator.ann_file = str(
        ensure_generated("scenes") / "annotations/instances_val.json"
    )
    uninterrupted = train_model(config, tmp_path / "a")
    with pytest.raises(TrainingInterrupted):
        train_model(config, tmp_path / "b", InterruptAfter(5))
    resumed = train_model(config, tmp_path / "b", InterruptAfter(1))
    assert_same_weights(uninterrupted.read_weights(), resumed.read_weights())
    assert uninterrupted.directory.training["final"]["loss_outlier"] > 0
    assert [step["type"] for step in uninterrupted.test_pipeline][1:-1] == ["Resize"]
