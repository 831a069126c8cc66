"""The training loop, and the seeding that makes each step reproducible."""

from typing import Any

import torch
from mmdet.registry import LOOPS
from mmengine.dist import all_reduce
from mmengine.hooks import Hook, RuntimeInfoHook
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader

from ffs_mmdet.engine.workers import uses_cuda_branches
from ffs_mmdet.utils.errors import DivergedError
from ffs_mmdet.utils.seeds import derive_seed

GPU_FLUSH_INTERVAL = 10


class SeedEachStep(Hook):
    """Makes anchor and RoI sampling depend on the seed and the iteration alone."""

    def before_train_iter(self, runner: Runner, **_batch: Any) -> None:
        seed = derive_seed(runner.seed, "step", runner.rank, runner.iter)
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_available():
            torch.cuda.manual_seed(seed)


@LOOPS.register_module()
class ResumingTrainLoop(IterBasedTrainLoop):
    """Resumes without replaying batches, and reads losses from the device in bulk."""

    def __init__(self, runner: Runner, dataloader: DataLoader, **settings: Any) -> None:
        # MMEngine would start the loader's workers here, before the iteration to resume is known.
        super().__init__(runner, DataLoader(dataloader.dataset), **settings)
        self.dataloader = dataloader
        self._cuda_branches = uses_cuda_branches(runner.cfg)
        self._pending_losses: list[dict[str, torch.Tensor]] = []

    def run(self) -> torch.nn.Module:
        runner = self.runner
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        batches = iter(self.dataloader)
        runner.model.train()
        while self._iter < self._max_iters and not self.stop_training:
            self.run_iter(next(batches))
            self._decide_current_val_interval()
            is_in_validation_range = self.val_begin <= self._iter < self._max_iters
            if (
                runner.val_loop is not None
                and is_in_validation_range
                and self._iter % self.val_interval == 0
            ):
                runner.val_loop.run()
                runner.model.train()
        runner.call_hook("after_train_epoch")
        # The model directory is written here, so a failing validation cannot lose it.
        runner.call_hook("after_train")
        if runner.val_loop is not None and runner.final_validation:
            runner.val_loop.run()
        return runner.model

    def run_iter(self, data_batch: Any) -> None:
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=data_batch)
        losses = runner.model.train_step(data_batch, optim_wrapper=runner.optim_wrapper)
        self._pending_losses.append({name: value.detach() for name, value in losses.items()})
        interval = GPU_FLUSH_INTERVAL if self._cuda_branches else 1
        if self._iter == self._max_iters - 1 or (self._iter + 1) % interval == 0:
            self.flush_losses()
        for hook in runner.hooks:
            # RuntimeInfoHook would log each loss again, and synchronize with the device for it.
            outputs = None if isinstance(hook, RuntimeInfoHook) else losses
            hook.after_train_iter(
                runner, batch_idx=self._iter, data_batch=data_batch, outputs=outputs
            )
        self._iter += 1

    def flush_losses(self) -> None:
        """Log the losses since the last call, and stop every rank if one is not finite."""
        if not self._pending_losses:
            return
        names = [name for losses in self._pending_losses for name in losses]
        values = torch.stack(
            [value.float() for step in self._pending_losses for value in step.values()]
        )
        total = torch.stack([losses["loss"] for losses in self._pending_losses]).sum()
        self._pending_losses.clear()
        all_reduce(total)
        if not total.isfinite():
            raise DivergedError(
                f"the loss is not finite at iteration {self._iter + 1}; lower the learning rate"
            )
        for name, value in zip(names, values.tolist(), strict=True):
            self.runner.message_hub.update_scalar(f"train/{name}", value)
