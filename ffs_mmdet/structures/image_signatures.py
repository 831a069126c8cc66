"""The record that identifies an image and its near-duplicates without the image at hand."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

THUMBNAIL_SIZE = 16


class ImageSignature(NamedTuple):
    digest: str  # of the file's bytes
    source_key: int = 0  # a hash of the original's name if the file name states one
    thumbnail: bytes = bytes(THUMBNAIL_SIZE**2)  # gray levels, row by row; blank if unknown


def stack_thumbnails(signatures: Iterable[ImageSignature]) -> np.ndarray:
    """Return a read-only (N, THUMBNAIL_SIZE, THUMBNAIL_SIZE) uint8 array."""
    levels = np.frombuffer(b"".join(signature.thumbnail for signature in signatures), np.uint8)
    return levels.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
