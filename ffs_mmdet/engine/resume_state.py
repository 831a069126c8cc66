"""Resume state of tensors and plain data. MMEngine's own pickles its log history."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import gather_object
from mmengine.runner import Runner

from ffs_mmdet.compat.checkpoints import read_checkpoint, write_checkpoint
from ffs_mmdet.storage.literal_config import to_builtin
from ffs_mmdet.storage.model_updates import create_archive_directory
from ffs_mmdet.utils.errors import InputError

VERSION = 1
_RECENT_STEP_COUNT = 50
_FILE_NAME_PATTERN = re.compile(r"(?:iter|epoch)_(\d+)\.pth")
_HOOK_STATE_PATTERN = re.compile(r"keep_ckpt_ids|best_score.*|best_ckpt.*")


def list_checkpoints(work_dir: Path) -> list[Path]:
    """Return the resume-state files in `work_dir`, oldest first."""
    numbered_paths = [
        (int(match[1]), path)
        for path in work_dir.glob("*.pth")
        if (match := _FILE_NAME_PATTERN.fullmatch(path.name))
    ]
    return [path for _, path in sorted(numbered_paths)]


def get_recent_losses(runner: Runner) -> dict[str, list[float]]:
    """Return the last `_RECENT_STEP_COUNT` values of each scalar that the model logged."""
    return {
        name.removeprefix("train/"): history.data[0][-_RECENT_STEP_COUNT:].tolist()
        for name, history in runner.message_hub.log_scalars.items()
        if name.startswith("train/") and not name.endswith(("time", "lr"))
    }


def save_resume_state(
    runner: Runner, path: Path, meta: Mapping[str, object], *, with_optimizer: bool
) -> None:
    """Call on every rank: buffers, such as VOS's queues, differ between them."""
    detector = runner.detector
    state = detector.state_dict()
    local_buffers = {name: value.cpu() for name, value in detector.named_buffers() if name in state}
    buffers = gather_object(local_buffers) if runner.distributed else [local_buffers]
    if runner.rank != 0:
        return
    runtime_info = runner.message_hub.runtime_info
    checkpoint = {
        "version": VERSION,
        "meta": {
            **meta,
            "seed": runner.seed,
            "config_hash": runner.config_hash,
            "dataset_meta": to_builtin(runner.train_dataloader.dataset.metainfo),
        },
        "state_dict": state,
        "other_ranks": buffers[1:],
        "recent_losses": get_recent_losses(runner),
        "hook_state": {
            key: _to_python_scalar(runtime_info[key])
            for key in runtime_info
            if _HOOK_STATE_PATTERN.fullmatch(key)
        },
    }
    if with_optimizer:
        checkpoint["optimizer"] = to_builtin(runner.optim_wrapper.state_dict())
        checkpoint["schedulers"] = [
            scheduler.state_dict() for scheduler in runner.param_schedulers or []
        ]
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    write_checkpoint(path, checkpoint)


def restore_resume_state(runner: Runner, path: Path) -> None:
    checkpoint = read_resume_state(path)
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)
    state = checkpoint["state_dict"]
    if 0 < runner.rank <= len(checkpoint["other_ranks"]):
        state.update(checkpoint["other_ranks"][runner.rank - 1])
    try:
        runner.detector.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(f"{path}: was trained with another model: {error}") from error
    runner.train_loop._epoch = checkpoint["meta"]["epoch"]
    runner.train_loop._iter = checkpoint["meta"]["iter"]
    if "optimizer" in checkpoint:
        runner.optim_wrapper.load_state_dict(checkpoint["optimizer"])
        match_optimizer_layout(runner.optim_wrapper.optimizer)
        for scheduler, scheduler_state in zip(
            runner.param_schedulers or [], checkpoint["schedulers"], strict=True
        ):
            scheduler.load_state_dict(scheduler_state)
    runner.message_hub.update_info_dict(checkpoint["hook_state"])
    for name, values in checkpoint["recent_losses"].items():
        for value in values:
            runner.message_hub.update_scalar(f"train/{name}", value)


def match_optimizer_layout(optimizer: torch.optim.Optimizer) -> None:
    """Give each moment the memory layout of its parameter, as fused optimizers require."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if (
                isinstance(value, torch.Tensor)
                and value.dim() > 1
                and value.shape == parameter.shape
            ):
                state[name] = torch.empty_like(parameter).copy_(value)


def read_resume_state(path: Path) -> dict[str, Any]:
    checkpoint = read_checkpoint(path)
    if checkpoint.get("version") != VERSION:
        raise InputError(
            f"{path}: not resume state of format {VERSION}; `load_from` can take its weights"
        )
    return checkpoint


def archive_previous_run(work_dir: Path, model_dir: Path, *, resumes: bool) -> Path:
    """Move `model_dir`, and the checkpoints unless `resumes`, into a new archive directory."""
    archive_directory = create_archive_directory(work_dir)
    resume_files = [
        *list_checkpoints(work_dir),
        *work_dir.glob("best_*.pth"),
        work_dir / "last_checkpoint",
    ]
    for path in [model_dir] if resumes else [model_dir, *resume_files]:
        if path.exists():
            path.rename(archive_directory / path.name)
    return archive_directory


def _to_python_scalar(value: object) -> object:
    return value.item() if hasattr(value, "item") else value
