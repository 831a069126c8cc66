"""The device of work outside the training loop, its capabilities and its random numbers."""

import os
import re
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from ffs_mmdet.utils.errors import InputError

type NestedNumbers = float | Sequence[NestedNumbers]

_MIN_TRITON_CAPABILITY = (8, 0)


def get_default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def resolve_device(device: str | None) -> str:
    """Return torch's name of `device`, or the default device. A number is a GPU's index."""
    if device is None:
        return get_default_device()
    name = str(device).lower()
    if name == "cpu":
        return name
    if not (match := re.fullmatch(r"cuda|(?:cuda:)?(\d+)", name)):
        raise InputError(f"device must be cpu, cuda or cuda:INDEX, got {device!r}")
    if int(match[1] or 0) >= (gpu_count := torch.cuda.device_count()):
        raise InputError(f"device {device} is not available: torch finds {gpu_count} CUDA devices")
    return f"cuda:{int(match[1])}" if match[1] else name


def select_current_gpu(device: str) -> AbstractContextManager[object]:
    """Direct the calls that take no device, such as seeding, to `device` within the context."""
    return nullcontext() if device == "cpu" else torch.cuda.device(device)


def has_fast_bf16(device_type: str) -> bool:
    if device_type == "cpu":
        # ATEN_CPU_CAPABILITY can limit the instructions to fewer than the CPU has.
        has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
        return has_avx512 and torch.cpu._is_avx512_bf16_supported()
    return torch.cuda.is_bf16_supported(including_emulation=False)


def supports_triton(device: torch.device) -> bool:
    """Triton builds its launchers from C, whose compiler and headers runtime images often lack."""
    return (
        device.type == "cuda"
        and torch.cuda.get_device_capability(device) >= _MIN_TRITON_CAPABILITY
        and find_spec("triton") is not None
        and any(map(shutil.which, [os.environ.get("CC", "gcc"), "clang"]))
        and Path(sysconfig.get_path("include"), "Python.h").is_file()
    )


def to_device_async(values: NestedNumbers, like: Tensor) -> Tensor:
    """Copy `values` to the device of `like`. `new_tensor` would wait for all queued kernels."""
    return torch.tensor(values).to(like.device, non_blocking=True)


@contextmanager
def fork_seeded_rng() -> Iterator[None]:
    """Enable gradients and use seed 0, whatever the caller has set."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    with torch.random.fork_rng(devices), torch.enable_grad():
        torch.manual_seed(0)
        yield
