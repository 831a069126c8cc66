"""Importing MMDetection creates a million long-lived objects, which each collection rescans."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Moves everything to the oldest generation without scanning it.
        gc.freeze()
        gc.unfreeze()
        if was_enabled:
            gc.enable()
