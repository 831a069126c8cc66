"""One listing of a dataset's directory tree, shared by the format readers."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, wraps
from pathlib import Path
from typing import cast

from ffs_mmdet.datasets.image_io import SUFFIXES, walk_files
from ffs_mmdet.datasets.pairing import ImageFinder

_cache: ContextVar[dict[Hashable, object]] = ContextVar("dataset_cache")


@contextmanager
def share_file_index() -> Iterator[None]:
    """Enable `cache_while_reading`. Files can change between reads, so the cache ends here."""
    token = _cache.set(_cache.get({}))
    try:
        yield
    finally:
        _cache.reset(token)


def cache_while_reading[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Memoize `function` inside `share_file_index`."""

    @wraps(function)
    def call_cached(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with share_file_index():
            cache, key = _cache.get(), (function, args, tuple(kwargs.items()))
            if key not in cache:
                cache[key] = function(*args, **kwargs)
            return cast(Result, cache[key])

    return call_cached


class FileIndex:
    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root, self.files = root, files
        self.images: list[Path] = []
        self._files_by_suffix: dict[str, list[Path]] = defaultdict(list)
        for file in files:
            suffix = file.suffix.lower()
            (self.images if suffix in SUFFIXES else self._files_by_suffix[suffix]).append(file)

    def get_files(self, *suffixes: str) -> list[Path]:
        """Return the files, other than images, that have one of the lowercase `suffixes`."""
        return [file for suffix in suffixes for file in self._files_by_suffix.get(suffix, ())]

    @cached_property
    def image_finder(self) -> ImageFinder:
        return ImageFinder(self.root, self.images)


@cache_while_reading
def index_directory(directory: Path) -> FileIndex:
    return FileIndex(directory, walk_files(directory))


def respell_path(path: Path, root: Path) -> Path:
    """Return `path` as the index of `root` spells it, or absolute if it lies outside `root`."""
    if path.name in ("", "..") or path.is_dir():
        return _respell_directory(path, root)
    return _respell_directory(path.parent, root) / path.name


@cache_while_reading
def _respell_directory(directory: Path, root: Path) -> Path:
    real_directory = directory.resolve()
    # Keeping symbolic links lets `labels` be found beside a linked `images`.
    spelling = Path(os.path.normpath(directory.absolute()))
    if spelling.resolve() != real_directory:
        spelling = real_directory
    bases = Path(os.path.normpath(root.absolute())), root.resolve()
    for candidate, base in zip((spelling, real_directory), bases, strict=True):
        if candidate.is_relative_to(base):
            return root / candidate.relative_to(base)
    return spelling
