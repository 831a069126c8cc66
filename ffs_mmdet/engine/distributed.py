"""Distributed training on GPUs or on CPUs, under torchrun or Slurm."""

import itertools
import os
import subprocess
from collections.abc import Callable
from datetime import timedelta
from functools import cache
from typing import cast

import torch
from mmengine.dist import (
    broadcast_object_list,
    gather_object,
    init_dist,
    is_distributed,
    is_main_process,
)
from mmengine.evaluator import BaseMetric
from mmengine.structures import BaseDataElement
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.utils._pytree import tree_map_only

# torch requires a finite timeout.
_UNLIMITED_TIMEOUT = timedelta(days=14)
_MISSING = object()


def init_process_group(launcher: str, **options: object) -> None:
    """Start the process group. MMEngine's launchers assume a GPU, so CPUs start gloo here."""
    if launcher == "none" or is_distributed():
        return
    if torch.cuda.is_available():
        init_dist(launcher, **options)
        return
    if launcher == "slurm":
        hosts = subprocess.check_output(["scontrol", "show", "hostname"], text=True).split()
        os.environ.setdefault("MASTER_ADDR", hosts[0])
        os.environ.setdefault("MASTER_PORT", "29500")
        os.environ.update(
            RANK=os.environ["SLURM_PROCID"],
            LOCAL_RANK=os.environ["SLURM_LOCALID"],
            WORLD_SIZE=os.environ["SLURM_NTASKS"],
        )
    torch.distributed.init_process_group("gloo")


@cache
def _get_group_without_timeout() -> ProcessGroup:
    return cast(
        ProcessGroup, torch.distributed.new_group(backend="gloo", timeout=_UNLIMITED_TIMEOUT)
    )


def wait_for_all_ranks() -> None:
    """A barrier to put after work that grows with the dataset.

    The default group's collectives time out after minutes. This one does not, and still fails
    immediately when a rank exits, since gloo sees its connection close.
    """
    if is_distributed():
        torch.distributed.barrier(group=_get_group_without_timeout())


def run_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call on every rank. Rank 0 runs `function`, and all get its result, without a timeout."""
    # This also creates the group, a collective operation, before rank 0 starts `function`.
    wait_for_all_ranks()
    result = [function() if is_main_process() else None]
    wait_for_all_ranks()
    broadcast_object_list(result)
    return cast(T, result[0])


def evaluate_across_ranks(metric: BaseMetric, sample_count: int) -> dict[str, object]:
    """`BaseMetric.evaluate`, which would time out while rank 0 computes the metric."""
    local_results = tree_map_only(
        (Tensor, BaseDataElement), lambda value: value.cpu(), metric.results
    )
    shards = gather_object(local_results, group=_get_group_without_timeout())
    metric.results.clear()

    def compute_metrics() -> dict[str, object]:
        # Samplers assign indices to the ranks round-robin, and pad the end with repeats.
        rows = itertools.chain.from_iterable(itertools.zip_longest(*shards, fillvalue=_MISSING))
        results = [result for result in rows if result is not _MISSING][:sample_count]
        prefix = f"{metric.prefix}/" if metric.prefix else ""
        return {prefix + name: value for name, value in metric.compute_metrics(results).items()}

    return run_on_rank_zero(compute_metrics)
