"""Parallel data loading: the worker count, and the transfer of batches from worker processes."""

import io
import pickle
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ffs_mmdet.utils.device import resolve_device
from ffs_mmdet.utils.threads import MAX_WORKERS, count_cpus_per_rank


def get_config_device(config: Mapping[str, object]) -> str:
    """The config's `device`; by default a GPU, if there is one."""
    return resolve_device(cast(str | None, config.get("device")))


def uses_cuda_branches(config: Mapping[str, object]) -> bool:
    """The config's `cuda_branches`; by default, whether its `device` is a GPU."""
    requested = config.get("cuda_branches")
    return get_config_device(config) != "cpu" if requested is None else bool(requested)


def get_worker_count(cuda_branches: bool) -> int:
    """0 on the CPU path, where a worker would compete with the convolutions for a core."""
    return min(MAX_WORKERS, count_cpus_per_rank()) if cuda_branches else 0


def collate_into_one_buffer[Samples](
    collate: Callable[[Samples], object], samples: Samples
) -> _SerializedBatch:
    """A worker process's `collate_fn` that costs one file descriptor per batch, not per tensor."""
    stream = io.BytesIO()
    _TensorPickler(stream, pickle.HIGHEST_PROTOCOL).dump(collate(samples))
    return _SerializedBatch(torch.frombuffer(stream.getbuffer(), dtype=torch.uint8))


class _TensorPickler(pickle.Pickler):
    """Pickles tensors as arrays, which is several times faster than `torch.save` on each."""

    def reducer_override(
        self, value: object
    ) -> tuple[Callable[[np.ndarray], Tensor], tuple[np.ndarray]]:
        if type(value) is Tensor and value.dtype != torch.bfloat16:
            return _restore_tensor, (value.numpy(force=True),)
        return NotImplemented


def _restore_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array)


class _SerializedBatch:
    """Unpickles as the batch itself, in the main process."""

    def __init__(self, buffer: Tensor) -> None:
        self.buffer = buffer

    def __reduce__(self) -> tuple[Callable[[Tensor], object], tuple[Tensor]]:
        return _deserialize_batch, (self.buffer,)


def _deserialize_batch(buffer: Tensor) -> object:
    return pickle.loads(buffer.numpy().data)
