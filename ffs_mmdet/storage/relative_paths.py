"""Paths in a model directory's files, stored relative to that directory.

So a shared model does not reveal its author's directories, and keeps finding a dataset that is
moved together with it. The placeholder is MMEngine's, which expands it in `config.py` too.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import cast

PLACEHOLDER = "{{fileDirname}}/"


def make_paths_relative[T](value: T, directory: Path) -> T:
    """Rewrite each absolute path in nested containers. A suffix such as `:@train` is kept."""

    def make_relative(text: str) -> str:
        is_path = Path(text).is_absolute() and len(Path(text).parts) > 1
        return PLACEHOLDER + _keep_slash(text, os.path.relpath(text, base)) if is_path else text

    base = directory.resolve()
    return _map_strings(make_relative, value)


def make_paths_absolute[T](value: T, directory: Path) -> T:
    def make_absolute(text: str) -> str:
        if not text.startswith(PLACEHOLDER):
            return text
        return _keep_slash(text, os.path.normpath(base / text.removeprefix(PLACEHOLDER)))

    base = directory.resolve()
    return _map_strings(make_absolute, value)


def _keep_slash(original: str, path: str) -> str:
    """MMDetection's configs concatenate a `data_root` with file names."""
    return path + "/" if original.endswith("/") else path


def _map_strings[T](function: Callable[[str], str], value: T) -> T:
    if isinstance(value, dict):
        return cast(T, {key: _map_strings(function, item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return cast(T, type(value)(_map_strings(function, item) for item in value))
    return cast(T, function(value)) if isinstance(value, str) else value
