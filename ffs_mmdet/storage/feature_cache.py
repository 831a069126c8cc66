"""A frozen encoder's outputs on disk, shared by all trainings of one user."""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path

import numpy as np

from ffs_mmdet.utils.files import get_cache_directory, write_atomically

# The cache never takes the last of a disk, which checkpoints need.
MIN_FREE_BYTES = 2 * 2**30
# Set by a caller that runs many models on the same images. Otherwise only training uses the cache.
caches_predictions = ContextVar("caches_predictions", default=False)
_logger = logging.getLogger(__name__)


def compute_cache_key(settings: object, pixels: np.ndarray) -> str:
    """`settings` is all that determines an entry besides `pixels`, and has a stable `repr`."""
    digest = hashlib.sha256(repr((settings, pixels.shape)).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.hexdigest()[:32]


class FeatureCache:
    """One `.npy` file per key. A file appears by a rename, so a killed process damages none.

    Room is made by evicting the least recently used entries, but never one that was used after
    this object's creation: an epoch reads every entry in turn, so each would evict the next.
    Concurrent processes count separately, and may exceed `max_bytes` until the next one starts.
    """

    def __init__(self, max_bytes: int, directory: Path | None = None) -> None:
        self.max_bytes = max_bytes
        self.directory = directory or get_cache_directory() / "features"
        self._start_time = time.time()
        self._byte_count = 0
        self._is_full = False

    def load_or_compute(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        if (features := self.load(key)) is None:
            features = compute()
            self.store(key, features)
        return features

    def load(self, key: str) -> np.ndarray | None:
        """Return the entry as a copy-on-write memory map; None if it is missing or truncated."""
        path = self.directory / f"{key}.npy"
        with suppress(OSError, ValueError, EOFError):
            features = np.load(path, mmap_mode="c")
            self._mark_used(path)
            return features
        return None

    def store(self, key: str, features: np.ndarray) -> None:
        """Write the entry, if it fits."""
        if self._is_full:
            return
        try:
            self._write_entry(self.directory / f"{key}.npy", features)
        except OSError as error:
            self._is_full = True
            _logger.warning(f"{self.directory}: {error}; further features are not cached.")

    def _write_entry(self, path: Path, features: np.ndarray) -> None:
        self._reserve_bytes(features.nbytes)
        with write_atomically(path, keep_suffix=True) as temporary_path:
            np.save(temporary_path, features)
        self._mark_used(path)

    def _reserve_bytes(self, byte_count: int) -> None:
        candidates = self._eviction_candidates
        while (
            self._byte_count + byte_count > self.max_bytes
            or shutil.disk_usage(self.directory).free - byte_count < MIN_FREE_BYTES
        ):
            if not candidates:
                raise OSError(f"is full at {self._byte_count / 2**30:.1f} GiB")
            path, size = candidates.pop()
            if path.exists() and path.stat().st_mtime >= self._start_time:
                continue
            path.unlink(missing_ok=True)
            self._byte_count -= size
        self._byte_count += byte_count

    @cached_property
    def _eviction_candidates(self) -> list[tuple[Path, int]]:
        """The existing files and their sizes, least recently used last. Sets `_byte_count`."""
        self.directory.mkdir(parents=True, exist_ok=True)
        entries = []
        for path in self.directory.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                entries.append((status.st_mtime, path, status.st_size))
        self._byte_count = sum(size for _, _, size in entries)
        return [(path, size) for _, path, size in sorted(entries, reverse=True)]

    @staticmethod
    def _mark_used(path: Path) -> None:
        # The file system's own clock lags `time.time` by some milliseconds.
        with suppress(OSError):
            os.utime(path, (time.time(), time.time()))
