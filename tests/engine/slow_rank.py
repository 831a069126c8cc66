"""A hook that makes rank 0's dataset-sized work exceed the collective timeout."""

import time
from datetime import timedelta
from pathlib import Path

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from torch.distributed.distributed_c10d import _set_pg_timeout

from ffs_mmdet.engine import hooks

TIMEOUT_SECONDS = 2


def delay_first_call(function):
    delays = iter([TIMEOUT_SECONDS + 1])
    return lambda *args: time.sleep(next(delays, 0)) or function(*args)


@HOOKS.register_module()
class DelayRankZero(Hook):
    priority = "HIGHEST"

    def after_train(self, runner):
        _set_pg_timeout(timedelta(seconds=TIMEOUT_SECONDS))
        if runner.rank == 0:
            hooks.read_signatures = delay_first_call(hooks.read_signatures)
            (metric,) = runner.val_evaluator.metrics
            metric.compute_metrics = delay_first_call(metric.compute_metrics)
            learning_rate = runner.optim_wrapper.optimizer.param_groups[0]["initial_lr"]
            Path(runner.work_dir, "learning_rate.txt").write_text(str(learning_rate))
