"""The training loop of `mim train` on a GPU, against the bare steps on the same batches."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch
from mmengine.config import Config
from mmengine.hooks import Hook

from benchmarks.speed.scenes import write_dataset
from benchmarks.speed.workloads import create_realistic_weights
from benchmarks.stepping import wait_for_device
from ffs_mmdet.datasets.partitioning import read_train_and_val
from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.engine.runner import build_runner

# The loader's prefetched batches are used up by then.
_FIRST_TIMED_STEP = 20


def read_clock() -> float:
    wait_for_device()
    return time.perf_counter()


class LoopTimer(Hook):
    """Seconds per step: of three passes over preloaded batches, and then of the loop itself."""

    def __init__(self, config: Config) -> None:
        # An infinite sampler can be iterated once, so these batches come from another runner.
        loader = build_runner(config).train_dataloader
        self._batches = list(itertools.islice(loader, config.train_cfg.max_iters))
        self.pass_seconds: list[float] = []

    def before_train(self, runner: Any) -> None:
        model, batches = runner.model.train(), self._batches
        # The runner takes this hook for a user's code.
        model.captures_training = True
        for _ in ("first sight of each shape", "capture", "replay"):
            for index, batch in enumerate(batches):
                if index == _FIRST_TIMED_STEP:
                    start = read_clock()
                model.train_step(batch, runner.optim_wrapper)
            self.pass_seconds.append((read_clock() - start) / (len(batches) - _FIRST_TIMED_STEP))

    def after_train_iter(self, runner: Any, *_args: Any, **_batch: Any) -> None:
        if runner.iter + 1 == _FIRST_TIMED_STEP:
            self._start = read_clock()
        if runner.iter + 1 == runner.max_iters:
            step_count = runner.max_iters - _FIRST_TIMED_STEP
            self.loop_seconds = (read_clock() - self._start) / step_count


def create_config(source: str | Path, image_count: int, step_count: int, work_dir: Path) -> Config:
    """The paper's FFS after `start_iter`, at a learning rate of zero."""
    config = load_packaged_config("ffs_r50_voc")
    classes = read_train_and_val(Source(Path(source), None))[0].classes
    config.val_cfg = config.val_dataloader = config.val_evaluator = None
    settings = {
        "model.backbone.init_cfg": None,
        "model.roi_head.bbox_head.num_classes": len(classes),
        "model.roi_head.start_iter": 0,
        "optim_wrapper.optimizer.lr": 0.0,
        "train_cfg.max_iters": step_count,
        "train_dataloader.total_batch_size": image_count,
        "train_dataloader.dataset": {"sources": [f"{source}:train"], "classes": classes},
        "load_from": str(work_dir / "weights.pth"),
        "work_dir": str(work_dir / "run"),
        "log_level": "WARNING",
    }
    config.merge_from_dict(settings)
    weights = create_realistic_weights(config.model)
    torch.save({key: x for key, x in weights.items() if ".flow." not in key}, config.load_from)
    return config


@pytest.mark.skipif(not torch.cuda.is_available(), reason="a CPU has no loader workers")
@pytest.mark.parametrize(("image_count", "step_count"), [(4, 80), (16, 45)])
def test_training_loop(
    record: Callable[..., None],
    pytestconfig: pytest.Config,
    tmp_path: Path,
    image_count: int,
    step_count: int,
) -> None:
    source = pytestconfig.getoption("training_data")
    source = source or write_dataset(tmp_path / "data", train=200, val=10)
    config = create_config(source, image_count, step_count, tmp_path)
    timer, runner = LoopTimer(config), build_runner(config)
    runner.register_hook(timer)
    runner.train()
    first_pass, second_pass, bare_seconds = timer.pass_seconds
    record(
        f"training loop, {image_count} images",
        timer.loop_seconds,
        bare_seconds,
        1 / 1.1,
        unit="s",
        peer_name="the bare step",
        warm_up_step_seconds=[round(first_pass, 4), round(second_pass, 4)],
    )
