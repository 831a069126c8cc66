"""The shared prefix: a detector's first iterations, in which no method has changed it yet.

Until the regularizer starts, a synthesizer only observes detached features. So the prefix trains
the plain detector and logs those features. A method replays them to its synthesizer and loads the
prefix's weights, which gives exactly the state of a standalone training.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from mmengine.dist import all_reduce_params
from mmengine.hooks import Hook
from pyarrow import feather
from torch import Tensor

from ffs_mmdet.engine import resume_state
from ffs_mmdet.utils.files import write_atomically

_STEPS_PER_FILE = 50


def _get_feature_log_directory(work_dir: Path | str, rank: int) -> Path:
    return Path(work_dir, "features", f"rank{rank}")


class RecordFeaturesHook(Hook):
    """Flushes before each checkpoint, so that the log of a resumed prefix is complete."""

    def __init__(self, checkpoint_interval: int) -> None:
        self.checkpoint_interval = checkpoint_interval
        self._steps: list[tuple[Tensor, Tensor]] = []

    def before_train(self, runner: Any) -> None:
        runner.detector.roi_head.register_inlier_observer(self._record)

    def _record(self, inliers: Any) -> None:
        self._steps.append((inliers.features.detach(), inliers.labels))

    def after_train_iter(self, runner: Any, **_batch: Any) -> None:
        step_count = runner.iter + 1
        is_due = step_count % _STEPS_PER_FILE == 0 or step_count % self.checkpoint_interval == 0
        if not is_due and step_count < runner.max_iters:
            return
        features, labels = (
            [tensor.flatten().cpu().numpy() for tensor in column]
            for column in zip(*self._steps, strict=True)
        )
        table = pa.table(
            {
                "features": pa.array(features, pa.large_list(pa.float32())),
                "labels": pa.array(labels, pa.list_(pa.int64())),
            }
        )
        file = _get_feature_log_directory(runner.work_dir, runner.rank) / f"{step_count:09}.arrow"
        with write_atomically(file) as temporary_path:
            feather.write_feather(table, temporary_path, compression="zstd")
        self._steps.clear()


class ReplayPrefixHook(Hook):
    """Advances a new training to the end of the shared prefix in `prefix_directory`."""

    def __init__(self, prefix_directory: Path) -> None:
        self.prefix_directory = prefix_directory

    def before_train(self, runner: Any) -> None:
        if runner.iter:
            return
        checkpoint = resume_state.read_resume_state(
            resume_state.list_checkpoints(self.prefix_directory)[-1]
        )
        start_iter, synthesizer = checkpoint["meta"]["iter"], runner.detector.roi_head.synthesizer
        runner.model.train()
        steps = (
            self._read_feature_log(runner) if synthesizer else itertools.repeat(None, start_iter)
        )
        for iteration, step in zip(range(start_iter), steps, strict=True):
            runner.message_hub.update_info("iter", iteration)
            if step:
                _set_gradients(synthesizer, synthesizer.observe(*step))
            # Also without a gradient, or the schedulers would warn of a step out of order.
            runner.optim_wrapper.step()
            runner.optim_wrapper.zero_grad()
            for scheduler in runner.param_schedulers:
                scheduler.step()
        _load_detector_state(runner, checkpoint)
        runner.train_loop._iter = start_iter
        runner.logger.info(
            f"Replayed the shared prefix {self.prefix_directory} to iteration {start_iter}"
        )

    def _read_feature_log(self, runner: Any) -> Iterator[tuple[Tensor, Tensor]]:
        classifier = runner.detector.roi_head.bbox_head.fc_cls
        for file in sorted(
            _get_feature_log_directory(self.prefix_directory, runner.rank).glob("[0-9]*.arrow")
        ):
            for row in zip(*feather.read_table(file).columns, strict=True):
                features, labels = (
                    torch.from_numpy(np.array(cell.values)).to(classifier.weight.device)
                    for cell in row
                )
                yield features.view(len(labels), classifier.in_features), labels


def _set_gradients(synthesizer: torch.nn.Module, logged: dict[str, Tensor]) -> None:
    """No other parameter has a gradient, so the optimizer updates only the synthesizer."""
    losses = [value.mean() for name, value in logged.items() if "loss" in name]
    if not losses:
        return
    trainable = [parameter for parameter in synthesizer.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(losses, trainable, allow_unused=True)
    all_reduce_params([gradient for gradient in gradients if gradient is not None], op="mean")
    for parameter, gradient in zip(trainable, gradients, strict=True):
        parameter.grad = None if gradient is None else gradient.contiguous()


def _load_detector_state(runner: Any, checkpoint: dict[str, Any]) -> None:
    weights = checkpoint["state_dict"]
    if runner.rank:
        weights.update(checkpoint["other_ranks"][runner.rank - 1])
    runner.detector.load_state_dict(weights, strict=False)
    shared = {value for name, value in runner.detector.named_parameters() if name in weights}
    optimizer = runner.optim_wrapper.optimizer
    parameters = [
        parameter
        for group in optimizer.param_groups
        for parameter in group["params"]
        if parameter in shared
    ]
    for index, state in checkpoint["optimizer"]["state"].items():
        optimizer.state[parameters[index]] = state
    # Loading moves each moment to its weight's device.
    optimizer.load_state_dict(optimizer.state_dict())
    resume_state.match_optimizer_layout(optimizer)
