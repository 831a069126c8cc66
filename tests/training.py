"""Short trainings of the demo configs."""

import copy
import uuid

import ffs_baselines.plugin  # noqa: F401

# isort: split
import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.logging import MessageHub

from benchmarks.profile import ROOT
from benchmarks.regression import load_demo_config
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.runner import build_runner
from ffs_mmdet.storage.model_directory import read_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
requires_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a CUDA device")
# The methods on Faster R-CNN.
METHODS = sorted(f.name for f in (ROOT / "configs").glob("[a-z]*") if "dino" not in f.name)


def make_demo_config(method, *, iterations=6, start=3, **overrides):
    config = load_demo_config(method)
    config.train_cfg.max_iters, config.model.roi_head.start_iter = iterations, start
    config.val_cfg = config.val_dataloader = config.val_evaluator = None
    config.merge_from_dict(overrides)
    return config


def build_test_runner(config, work_dir):
    settings = config.to_dict() if isinstance(config, Config) else copy.deepcopy(config)
    names = {"work_dir": str(work_dir), "experiment_name": uuid.uuid4().hex, "log_level": "ERROR"}
    return build_runner({**settings, **names})


def train_model(config, work_dir, *hooks):
    runner = build_test_runner(config, work_dir)
    for hook in hooks:
        runner.register_hook(hook, priority="LOWEST")
    runner.train()
    return MMDetectionModel(read_model(work_dir))


class TrainingInterrupted(Exception):
    pass


class InterruptAfter(Hook):
    def __init__(self, iterations):
        self.iterations = iterations

    def after_train_iter(self, runner, **_):
        if runner.iter + 1 == self.iterations:
            raise TrainingInterrupted


def build_model_and_batch(config, work_dir, iteration):
    runner = build_test_runner(config, work_dir)
    batch = next(iter(runner.train_dataloader))
    runner.model.init_weights()
    MessageHub.get_current_instance().update_info("iter", iteration)
    return runner.model.train(), batch


def compute_losses(model, batch):
    return model(**model.data_preprocessor(copy.deepcopy(batch), True), mode="loss")


def list_registered_subclasses(base):
    """The names of this project's subclasses of `base`."""
    return sorted(
        name
        for name, cls in MODELS.module_dict.items()
        if isinstance(cls, type) and issubclass(cls, base) and cls.__module__.startswith("ffs_")
    )


def assert_same_weights(first, second):
    """Assert that `second` has every weight of `first`, bit for bit."""
    assert first
    assert [name for name in first if not torch.equal(first[name], second[name])] == []
