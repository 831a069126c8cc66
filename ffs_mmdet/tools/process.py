"""Process-wide settings, which only commands may make. Importing this module changes nothing."""

import atexit
import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ffs_mmdet.acceleration.switches import Switches, resolve_speedups
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.process_state import process_speedups, unused_optional_modules

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4
# Other packages import these for functions that most commands never call.
_LAZY_MODULES = ("FrEIA", "huggingface_hub", "matplotlib", "scipy", "torch._dynamo", "yapf")
# MMEngine's own import of this wrapper loads FSDP and SymPy.
_LAZY_NAMES = ("MMFullyShardedDataParallel",)
# MMDetection imports these, if it can, for language models, PAA, ZeRO and FSDP.
_UNUSED_OPTIONAL_MODULES = (
    "transformers",
    "sklearn",
    "torch.distributed.optim",
    "mmengine._strategy.fsdp",
)


def keep_freed_memory(speedups: Switches = None) -> None:
    """Stop glibc from returning large blocks to the kernel, which zeroes them at every step.

    This lasts for the rest of the process. It does nothing if a GPU is visible, with another C
    library, or if `speedups`, the value of a config's key, disables `keep_freed_memory`.
    """
    is_enabled = "keep_freed_memory" in resolve_speedups(speedups)
    if not is_enabled or _has_visible_gpu() or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # Small chunks in the fast bins would prevent freed tensors from coalescing.
    libc.mallopt(_M_MXFAST, 0)
    if libc.mallopt(_M_MMAP_MAX, 0) and libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1):
        process_speedups.add("keep_freed_memory")


def _has_visible_gpu() -> bool:
    """Asking torch would add its import time to commands that do not use it."""
    return Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def defer_unused_imports() -> None:
    """Shorten the start of `ffs` or a stage. `mim` may run any MMDetection module, so it cannot."""

    def is_lazy(importer: str | None, imported: str, names: tuple[str, ...] | None) -> bool:
        is_external = (
            importer is not None and importer.partition(".")[0] != imported.partition(".")[0]
        )
        return names == _LAZY_NAMES or (is_external and imported.startswith(_LAZY_MODULES))

    sys.set_lazy_imports_filter(is_lazy)
    sys.set_lazy_imports("all")
    unused_optional_modules.update(_UNUSED_OPTIONAL_MODULES)


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")


@contextmanager
def exit_without_teardown() -> Iterator[None]:
    """End the process after the block, skipping the seconds that freeing MMDetection takes.

    Threads are joined, exit handlers run and streams are flushed, as in a normal exit. An
    exception other than `SystemExit` propagates.
    """
    exit_code: str | int | None = None
    try:
        yield
    except SystemExit as request:
        exit_code = request.code
    if not isinstance(exit_code, int | None):
        print(exit_code, file=sys.stderr)
        exit_code = 1
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(BrokenPipeError):
            stream.flush()
    os._exit(exit_code or 0)
