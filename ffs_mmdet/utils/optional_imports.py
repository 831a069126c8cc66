"""Keeps MMDetection from importing the optional dependencies that a process never uses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ffs_mmdet.utils.process_state import unused_optional_modules


@contextmanager
def hide_unused_optional_modules() -> Iterator[None]:
    """Within the block, importing one of `unused_optional_modules` raises `ImportError`."""
    hidden_names = unused_optional_modules - sys.modules.keys()
    sys.modules.update(dict.fromkeys(hidden_names))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden_names:
            del sys.modules[name]
