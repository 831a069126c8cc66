"""MMEngine's runner with safe checkpoints, exact resuming, speed-ups and a model directory."""

import re
from functools import partial
from typing import Any

import torch
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.model import convert_sync_batchnorm, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from mmengine.runner import Runner
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ffs_mmdet.acceleration.building import build_detector, get_acceleration
from ffs_mmdet.acceleration.cuda_graphs import has_known_class
from ffs_mmdet.acceleration.graphed_detector import GraphedDetector
from ffs_mmdet.acceleration.narrow_convolution import replace_narrow_convolutions
from ffs_mmdet.acceleration.optimizer import enable_fused_optimizer, initialize_momentum
from ffs_mmdet.acceleration.static_step import StaticStepDetector
from ffs_mmdet.acceleration.switches import resolve_speedups
from ffs_mmdet.engine.distributed import init_process_group
from ffs_mmdet.engine.evaluation_loops import (
    DistributedEvaluator,
    PredictionTestLoop,
    PredictionValLoop,
    replace_stock_loop,
)
from ffs_mmdet.engine.hooks import InvalidateWeightCaches, WriteModelDirectory
from ffs_mmdet.engine.loop import ResumingTrainLoop, SeedEachStep
from ffs_mmdet.engine.resuming_runner import ResumingRunner
from ffs_mmdet.engine.seeded_data import build_seeded_loader
from ffs_mmdet.engine.workers import collate_into_one_buffer, get_config_device, get_worker_count
from ffs_mmdet.models.roi_head import check_has_roi_head
from ffs_mmdet.storage.literal_config import format_config, to_builtin
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.process_state import process_speedups

# MMEngine logs these once per parameter, or about its internals.
_SUPPRESSED_LOG_PATTERN = re.compile(
    r"^paramwise_options|skipped since its requires_grad|^\"(FileClient|HardDiskBackend)\"|SyncBN"
)


class _LiteralConfig(Config):
    """MMEngine formats the config with yapf, which takes seconds at every start."""

    @property
    def pretty_text(self) -> str:
        return format_config(self.to_dict())


@RUNNERS.register_module()
class FFSRunner(ResumingRunner):
    """Runs any MMDetection config; `mim train ffs_mmdet` and `mim test ffs_mmdet` use it."""

    _train_dataloader: Any
    # Whether an iteration-based loop validates after its last step.
    final_validation = True

    @classmethod
    def from_cfg(cls, cfg: Config | dict[str, Any]) -> FFSRunner:
        settings = to_builtin(cfg.to_dict() if isinstance(cfg, Config) else cfg)
        check_has_roi_head(settings["model"])
        resolved = _LiteralConfig(settings)
        # MMEngine names the log and the dumped config after this.
        object.__setattr__(resolved, "_filename", getattr(cfg, "filename", None))
        return super().from_cfg(resolved)

    def skip_validation(self) -> None:
        """For a caller that validates by itself. The stored config keeps its validation."""
        self._val_loop = None

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        init_process_group(self.launcher, **env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        device = "CPU" if get_config_device(self.cfg) == "cpu" else torch.cuda.get_device_name()
        self.logger.info(
            f"torch {torch.__version__}, {self.world_size} x {device}, "
            f"{torch.get_num_threads()} threads"
        )

    def build_logger(self, *args: Any, **options: Any) -> Any:
        logger = super().build_logger(*args, **options)
        logger.addFilter(lambda record: not _SUPPRESSED_LOG_PATTERN.search(str(record.msg)))
        return logger

    def get_hooks_info(self) -> str:
        """MMEngine logs this at each start; its default is a hundred lines long."""
        return ", ".join(type(hook).__name__ for hook in self.hooks)

    def build_model(self, model: Any) -> nn.Module:
        device = get_config_device(self.cfg)
        if isinstance(model, nn.Module):
            # Speed-ups are selected through the config, so a built module gets none.
            replace_narrow_convolutions(model)
            return self._convert_norms(model.to(device))
        speedups = self.cfg.get("speedups")
        detector = build_detector(
            model, speedups, device, self.cuda_branches, convert_norms=self._convert_norms
        )
        applied = [*process_speedups, *get_acceleration(detector).speedups]
        self.logger.info(f"Speed-ups: {', '.join(applied) or 'none'}")
        return detector

    def _maybe_compile(self, target: str) -> None:
        """The config's `compile` applies to the static step, if the detector has one."""
        options, detector = self.cfg.get("compile"), self.detector
        if not (isinstance(detector, StaticStepDetector) and detector.has_static_step):
            super()._maybe_compile(target)
        elif options not in (None, False):
            detector.compile_step(**({} if options is True else options))
        elif isinstance(detector, GraphedDetector):
            # A user's loop or hook could weight the losses, or change a setting between steps.
            callers = [self.train_loop, self.model, self.optim_wrapper, *self.hooks]
            detector.captures_training = all(map(has_known_class, callers))

    def _convert_norms(self, model: nn.Module) -> nn.Module:
        implementation = self.cfg.get("sync_bn")
        if self.distributed and torch.cuda.is_available():
            return convert_sync_batchnorm(model, implementation) if implementation else model
        if self.distributed and implementation:
            self.logger.warning("sync_bn requires GPUs; each rank keeps separate statistics")
        return revert_sync_batchnorm(model)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        """Unlike MMEngine's, this works on CPUs, and leaves the norms to `build_model`."""
        if not self.distributed:
            return model
        on_gpu = torch.cuda.is_available()
        wrapper = {"type": "MMDistributedDataParallel", **(model_wrapper_cfg or {})}
        defaults: dict[str, Any] = {"module": model}
        wrapper_class = MODEL_WRAPPERS.get(wrapper["type"])
        if wrapper_class and issubclass(wrapper_class, DistributedDataParallel):
            defaults.update(
                device_ids=[torch.cuda.current_device()] if on_gpu else None,
                broadcast_buffers=False,
                # The regularizer has no gradient before its start, or on a rank without objects.
                find_unused_parameters=True,
            )
        return MODEL_WRAPPERS.build(wrapper, default_args=defaults)

    def build_evaluator(self, evaluator: Any) -> Any:
        evaluator = super().build_evaluator(evaluator)
        if self.distributed and type(evaluator) is Evaluator:
            return DistributedEvaluator(evaluator.metrics)
        return evaluator

    def build_val_loop(self, loop: Any) -> Any:
        return super().build_val_loop(replace_stock_loop(loop, "ValLoop", PredictionValLoop))

    def build_test_loop(self, loop: Any) -> Any:
        return super().build_test_loop(replace_stock_loop(loop, "TestLoop", PredictionTestLoop))

    def build_dataloader(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, dict):
            return dataloader
        defaults = {
            "num_workers": get_worker_count(self.cuda_branches),
            "pin_memory": get_config_device(self.cfg) != "cpu",
        }
        loader = Runner.build_dataloader({**defaults, **dataloader}, *args, **kwargs)
        if loader.num_workers:
            loader.collate_fn = partial(collate_into_one_buffer, loader.collate_fn)
        return loader

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        speedups = resolve_speedups(self.cfg.get("speedups"))
        if not isinstance(optim_wrapper, dict) or "fused_optimizer" not in speedups:
            return super().build_optim_wrapper(optim_wrapper)
        fused_wrapper = super().build_optim_wrapper(enable_fused_optimizer(optim_wrapper))
        initialize_momentum(getattr(fused_wrapper, "optimizer", None))
        return fused_wrapper

    def build_train_loop(self, loop: Any) -> Any:
        if not isinstance(loop, dict):
            return super().build_train_loop(loop)
        loop = dict(loop)
        loop_type = loop.pop("type", None)
        if loop_type is None:
            loop_type = "EpochBasedTrainLoop" if loop.pop("by_epoch") else "IterBasedTrainLoop"
        if loop_type == "IterBasedTrainLoop":
            loop_type = ResumingTrainLoop.__name__
        self._restore_seed()
        loader = self.build_dataloader(
            self._split_total_batch_size(self._train_dataloader), seed=self.seed
        )
        self._train_dataloader = build_seeded_loader(loader, self, by_epoch="max_epochs" in loop)
        self.register_hook(SeedEachStep())
        self.register_hook(WriteModelDirectory())
        self.register_hook(InvalidateWeightCaches())
        train_loop = super().build_train_loop({"type": loop_type, **loop})
        # `scale_lr` reads `batch_size` here, which a loader with a batch sampler reports as None.
        self._train_dataloader = {"batch_size": loader.batch_sampler.batch_size}
        return train_loop

    def _split_total_batch_size(self, loader: Any) -> Any:
        """Divide `total_batch_size` among the ranks, unless a per-rank `batch_size` is given."""
        if not isinstance(loader, dict) or "total_batch_size" not in loader:
            return loader
        loader = dict(loader)
        total = loader.pop("total_batch_size")
        if "batch_size" not in loader and total % self.world_size:
            raise InputError(f"a batch of {total} cannot be shared among {self.world_size} ranks")
        return {"batch_size": total // self.world_size, **loader}


def build_runner(config: Config | dict[str, Any]) -> FFSRunner:
    """Requires that `ffs_mmdet.plugin` was imported, as the config's `custom_imports` does."""
    return FFSRunner.from_cfg(config)
