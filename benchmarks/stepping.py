"""Single training steps of a config, for timing."""

import copy
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.logging import MessageHub
from mmengine.utils import import_modules_from_strings

from ffs_mmdet.engine.runner import build_runner


class StepTimer:
    """Times a trained model's steps on its training data, at a learning rate of zero."""

    def __init__(
        self, config: dict[str, Any], weights: Mapping[str, torch.Tensor], rank_count: int
    ):
        """A step takes the batch of one of `rank_count` ranks."""
        config = copy.deepcopy(config)
        import_modules_from_strings(**config["custom_imports"])
        config["train_dataloader"]["total_batch_size"] //= rank_count
        config["train_dataloader"]["num_workers"] = 0
        config["optim_wrapper"]["optimizer"]["lr"] = 0.0
        with TemporaryDirectory() as temporary_directory:
            config.update(
                work_dir=temporary_directory,
                experiment_name=Path(temporary_directory).name,
                log_level="ERROR",
            )
            runner = build_runner(config)
            self._batches = iter(runner.train_dataloader)
            self._optimizer = runner.build_optim_wrapper(runner.optim_wrapper)
        self._model = runner.model.train()
        self._model.load_state_dict(weights)

    def time_step(self, iteration: int) -> float:
        """Return the seconds of one step, excluding data loading."""
        batch = next(self._batches)
        MessageHub.get_current_instance().update_info("iter", iteration)
        wait_for_device()
        start = time.perf_counter()
        self._model.train_step(batch, self._optimizer)
        wait_for_device()
        return time.perf_counter() - start


def wait_for_device() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
