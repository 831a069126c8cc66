"""A runner that saves resume states, continues from them, and archives unrelated earlier runs."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import barrier
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import nn

from ffs_mmdet.engine import resume_state
from ffs_mmdet.engine.loop import ResumingTrainLoop
from ffs_mmdet.engine.model_files import check_weights
from ffs_mmdet.engine.workers import uses_cuda_branches
from ffs_mmdet.storage.literal_config import format_config
from ffs_mmdet.storage.mmdetection_config import WEIGHTS_FILE
from ffs_mmdet.storage.model_directory import NAME_IN_WORK_DIR, locate_model
from ffs_mmdet.utils.errors import InputError

# These keys determine the weights. A run resumes automatically only if they match the checkpoint.
TRAINING_KEYS = (
    "model",
    "train_dataloader",
    "train_cfg",
    "optim_wrapper",
    "param_scheduler",
    "auto_scale_lr",
    "custom_hooks",
    "randomness",
    "speedups",
)


class ResumingRunner(Runner):
    _has_loaded: bool
    _resume: bool

    @property
    def detector(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def cuda_branches(self) -> bool:
        return uses_cuda_branches(self.cfg)

    @property
    def model_dir(self) -> Path:
        return Path(self.work_dir, NAME_IN_WORK_DIR)

    @property
    def config_hash(self) -> str:
        settings = {key: self.cfg.get(key) for key in TRAINING_KEYS}
        if self.cuda_branches and not torch.cuda.is_available():
            settings["cuda_branches"] = True
        settings["ranks"] = self.world_size
        settings["load_from"] = None if self._resume else self._load_from
        settings["data"] = self.train_dataloader.dataset.metainfo.get("fingerprint")
        return hashlib.sha256(format_config(settings).encode()).hexdigest()

    def _find_resume_checkpoint(self) -> Path | None:
        if self._resume and self._load_from:
            return Path(self._load_from)
        return next(reversed(resume_state.list_checkpoints(Path(self.work_dir))), None)

    def _restore_seed(self) -> None:
        """A config without a seed draws a new one at each start."""
        path = self._find_resume_checkpoint()
        if self._randomness_cfg.get("seed") is None and path and self._resume:
            seed = resume_state.read_resume_state(path)["meta"]["seed"]
            self.set_randomness(**{**self._randomness_cfg, "seed": seed})

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        self._has_loaded = True
        training = not isinstance(self._train_loop, dict | None)
        if training and self._resume_or_archive():
            return
        if self._load_from:
            self._load_weights(self._load_from, strict=not training)

    def _resume_or_archive(self) -> bool:
        path = self._find_resume_checkpoint()
        resumes = path is not None and (self._resume or self._matches_checkpoint(path))
        if path and resumes:
            # `EMAHook` restores its average only while `_resume` is set.
            requested, self._resume = self._resume, True
            resume_state.restore_resume_state(self, path)
            self._resume = requested
            self.logger.info(f"Resumed from {path} at iteration {self.iter}")
        has_previous_run = self.model_dir.exists() or (path is not None and not resumes)
        barrier()
        if self.rank == 0:
            # Remove the partial checkpoints of a killed run.
            for temporary_path in Path(self.work_dir).glob(".*.pth.*.partial"):
                temporary_path.unlink()
        if self.rank == 0 and has_previous_run and self.iter < self.max_iters:
            archive_directory = resume_state.archive_previous_run(
                Path(self.work_dir), self.model_dir, resumes=resumes
            )
            self.logger.info(f"Moved the results of an earlier run to {archive_directory}")
        return resumes

    def _matches_checkpoint(self, path: Path) -> bool:
        meta = resume_state.read_checkpoint(path).get("meta", {})
        return (meta.get("config_hash"), meta.get("seed")) == (self.config_hash, self.seed)

    def _load_weights(self, source: str, *, strict: bool) -> None:
        if Path(source).is_dir():
            source = str(locate_model(Path(source)) / WEIGHTS_FILE)
        loaded = self.load_checkpoint(source)
        if strict:
            check_weights(self.detector, loaded.get("state_dict", loaded), source)

    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        *_client: Any,
        save_optimizer: bool = True,
        meta: dict[str, Any] | None = None,
        by_epoch: bool = True,
        **_options: Any,
    ) -> None:
        if isinstance(self.train_loop, ResumingTrainLoop):
            self.train_loop.flush_losses()
        position = {"epoch": self.epoch + by_epoch, "iter": self.iter + (not by_epoch)}
        path = Path(out_dir, filename)
        resume_state.save_resume_state(
            self, path, {**position, **(meta or {})}, with_optimizer=save_optimizer
        )

    def test(self) -> dict[str, float]:
        if not self._load_from:
            raise InputError("name the model to test with --checkpoint")
        return super().test()
