"""The hooks that `FFSRunner` adds to every training run, beside `SeedEachStep`."""

from typing import Any

import torch
from mmengine.dist import gather_object
from mmengine.hooks import EMAHook, Hook
from torch import Tensor

from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.engine import resume_state
from ffs_mmdet.engine.distributed import run_on_rank_zero, wait_for_all_ranks
from ffs_mmdet.engine.model_files import write_mmdetection_model
from ffs_mmdet.structures.image_signatures import ImageSignature


class WriteModelDirectory(Hook):
    """Writes the model directory when training ends."""

    def after_train(self, runner: Any) -> None:
        if not run_on_rank_zero(runner.model_dir.exists):
            signatures = _hash_training_images(runner)
            run_on_rank_zero(lambda: _write_model_directory(runner, signatures))


class InvalidateWeightCaches(Hook):
    """`EMAHook` swaps weights through `.data`, bypassing the version counter that caches check."""

    priority = "LOW"

    def before_val_epoch(self, runner: Any, **_results: Any) -> None:
        if any(isinstance(hook, EMAHook) for hook in runner.hooks):
            for parameter in runner.detector.parameters():
                torch.autograd.graph.increment_version(parameter)

    after_val_epoch = before_val_epoch


def _hash_training_images(runner: Any) -> set[ImageSignature]:
    """Each rank hashes one shard. Returns all signatures on rank 0, and none elsewhere."""
    files = runner.train_dataloader.dataset.list_image_files(runner.rank, runner.world_size)
    signatures = set(read_signatures(files))
    wait_for_all_ranks()
    return set().union(*(gather_object(signatures) or ()))


def _get_validated_weights(runner: Any) -> dict[str, Tensor]:
    """The weights that validation uses: the averaged ones, if there is an `EMAHook`."""
    checkpoint = {"state_dict": runner.detector.state_dict()}
    for hook in runner.hooks:
        if isinstance(hook, EMAHook):
            hook.before_save_checkpoint(runner, checkpoint)
    return checkpoint["state_dict"]


def _write_model_directory(runner: Any, signatures: set[ImageSignature]) -> None:
    recent_losses = resume_state.get_recent_losses(runner)
    data = runner.train_dataloader.dataset
    write_mmdetection_model(
        runner.model_dir,
        config=runner.cfg.to_dict(),
        weights=_get_validated_weights(runner),
        classes=data.metainfo["classes"],
        category_ids=data.metainfo.get("category_ids") or getattr(data.dataset, "cat_ids", ()),
        training_signatures=signatures,
        encoder_directory=getattr(runner.detector, "encoder_directory", None),
        training={
            "seed": runner.seed,
            "iterations": runner.iter,
            "final": {name: sum(values) / len(values) for name, values in recent_losses.items()},
        },
    )
    runner.logger.info(f"Wrote {runner.model_dir}")
