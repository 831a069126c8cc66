"""MMEngine's and MMDetection's hooks and flags under `FFSRunner`."""

import json
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import VISBACKENDS
from mmengine.visualization import LocalVisBackend

import ffs_mmdet.plugin  # noqa: F401
from benchmarks.regression import load_demo_config
from ffs_mmdet import api
from ffs_mmdet.acceleration.switches import resolve_speedups
from ffs_mmdet.api.config_training import train_from_config
from ffs_mmdet.compat.checkpoints import read_checkpoint
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.tools.commands import enable_mixed_precision
from ffs_mmdet.utils.errors import InputError
from tests.training import (
    InterruptAfter,
    TrainingInterrupted,
    assert_same_weights,
    build_test_runner,
    make_demo_config,
    train_model,
)


class AverageBias(Hook):
    """An exponential moving average of one parameter, by its definition."""

    average = None

    def after_train_iter(self, runner, **_):
        self.latest = runner.detector.roi_head.bbox_head.fc_cls.bias.detach().cpu().clone()
        self.average = self.latest if runner.iter == 0 else 0.9 * self.average + 0.1 * self.latest


def test_ema_weights_are_stored_and_resume_exactly(tmp_path):
    config = make_demo_config("ffs", custom_hooks=[{"type": "EMAHook", "momentum": 0.1}])
    config.default_hooks.checkpoint.interval = 2
    weights = train_model(config, tmp_path / "a", oracle := AverageBias()).read_weights()
    torch.testing.assert_close(weights["roi_head.bbox_head.fc_cls.bias"], oracle.average)
    assert not torch.allclose(oracle.average, oracle.latest)
    with pytest.raises(TrainingInterrupted):
        train_model(config, tmp_path / "b", InterruptAfter(5))
    assert_same_weights(
        weights, train_model(config, tmp_path / "b", InterruptAfter(1)).read_weights()
    )


@pytest.mark.parametrize("by_epoch", [False, True])
def test_calibration_uses_the_stored_ema_weights(by_epoch, ffs_work_dir, tmp_path):
    config = load_demo_config("energy")
    config.load_from = str(ffs_work_dir)
    config.custom_hooks = [{"type": "EMAHook", "ema_type": "ExpMomentumEMA", "momentum": 0.1}]
    config.model.backbone.frozen_stages = 1
    config.train_cfg.update(max_iters=4, val_interval=2)
    if by_epoch:
        config.train_cfg = {"type": "EpochBasedTrainLoop", "max_epochs": 1}
        config.train_dataloader.update(sampler={"type": "DefaultSampler"}, total_batch_size=128)
    config.update(work_dir=str(tmp_path), experiment_name=tmp_path.name, log_level="ERROR")
    train_from_config(config)
    stored = read_model(tmp_path).calibration
    recomputed = api.calibrate(tmp_path, "@scenes:val")
    assert (stored.threshold, stored.boxes) == (recomputed.threshold, recomputed.boxes)


def test_observing_hooks_change_neither_weights_nor_logged_losses(tmp_path):
    expected = train_model(make_demo_config("ffs"), tmp_path / "a")
    hooks = [
        {"type": "CheckInvalidLossHook", "interval": 1},
        {"type": "NumClassCheckHook"},
        {"type": "EmptyCacheHook", "after_iter": True},
        {"type": "SyncBuffersHook"},
        {"type": "SyncNormHook"},
        {"type": "ProfilerHook", "by_epoch": False, "json_trace_path": str(tmp_path / "t.json")},
    ]
    actual = train_model(make_demo_config("ffs", custom_hooks=hooks), tmp_path / "b")
    assert_same_weights(expected.read_weights(), actual.read_weights())
    assert actual.directory.training == expected.directory.training
    assert (tmp_path / "t.json").is_file()


def test_early_stopping_keeps_the_best_checkpoint_and_writes_the_model(tmp_path):
    config = load_demo_config("energy")
    config.train_cfg.val_interval = 1
    stop = {"monitor": "ffs/map", "rule": "greater", "stopping_threshold": -1.0}
    config.custom_hooks = [{"type": "EarlyStoppingHook", **stop}]
    best = {"save_best": "ffs/map", "rule": "greater", "published_keys": ["state_dict"]}
    config.default_hooks.checkpoint.update(best)
    model = train_model(config, tmp_path)
    assert model.directory.training["iterations"] == 1
    (checkpoint,) = tmp_path.glob("best_*iter_1.pth")
    assert_same_weights(model.read_weights(), read_checkpoint(checkpoint)["state_dict"])


def test_pipeline_switch_hook_reaches_the_dataset(tmp_path):
    resize = {"type": "Resize", "scale": (32, 32)}
    pipeline = [{"type": "LoadImageFromFile"}, resize, {"type": "PackDetInputs"}]
    hook = {"type": "PipelineSwitchHook", "switch_epoch": 0, "switch_pipeline": pipeline}
    runner = build_test_runner(
        make_demo_config("energy", iterations=1, custom_hooks=[hook]), tmp_path
    )
    runner.train()
    assert runner.train_dataloader.dataset[0, 0]["inputs"].shape == (3, 32, 32)


@pytest.mark.parametrize("switches", [None, True, False, {"default": False}, {"roi_align": False}])
def test_amp_adds_only_mixed_precision(switches):
    assert set(resolve_speedups(enable_mixed_precision(switches))) == {
        *resolve_speedups(switches),
        "mixed_precision",
    }


def test_config_inherits_a_packaged_config_by_prefix(tmp_path):
    path = tmp_path / "user.py"
    path.write_text('_base_ = ["ffs_mmdet::ffs/ffs_tiny_demo.py"]')
    assert Config.fromfile(path).model == load_demo_config("ffs").model
    path.write_text('_base_ = ["ffs_mmdet::ffs/missing.py"]')
    with pytest.raises(InputError, match=r"user\.py: _base_ 'ffs_mmdet::ffs/missing\.py'"):
        Config.fromfile(path)


class ClosableBackend(LocalVisBackend):
    """Like W&B's backend, it cannot log once it is closed."""

    names = None

    def add_scalars(self, scalar_dict, *_, **__):
        self.names = [*(self.names or ()), *scalar_dict]

    def close(self):
        (Path(self._save_dir) / "names.json").write_text(json.dumps(self.names))


def test_logging_backends_get_the_final_metrics_before_they_are_closed(ffs_work_dir, tmp_path):
    VISBACKENDS.register_module(module=ClosableBackend, force=True)
    config = load_demo_config("energy")
    config.train_cfg.max_iters = config.default_hooks.logger.interval = 1
    config.visualizer.update(name=tmp_path.name, vis_backends=[{"type": "ClosableBackend"}])
    config.update(load_from=str(ffs_work_dir), work_dir=str(tmp_path), log_level="ERROR")
    train_from_config(config)
    assert {"loss", "ffs/map"} <= set(json.loads(next(tmp_path.rglob("names.json")).read_text()))
