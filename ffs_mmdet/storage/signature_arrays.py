"""Image signatures as named arrays, for a safetensors file."""

from collections.abc import Iterable, Mapping

import numpy as np

from ffs_mmdet.structures.image_signatures import THUMBNAIL_SIZE, ImageSignature, stack_thumbnails

ARRAY_NAMES = ("image_digests", "image_source_keys", "image_thumbnails")


def encode_signatures(signatures: Iterable[ImageSignature]) -> dict[str, np.ndarray]:
    rows = sorted(signatures)
    digests = np.array([int(row.digest, 16) for row in rows], np.uint64)
    source_keys = np.array([row.source_key for row in rows], np.uint64)
    return dict(zip(ARRAY_NAMES, (digests, source_keys, stack_thumbnails(rows)), strict=True))


def decode_signatures(arrays: Mapping[str, np.ndarray]) -> frozenset[ImageSignature]:
    """Raises KeyError or ValueError if `encode_signatures` cannot have written `arrays`."""
    digests, source_keys, thumbnails = (arrays[name] for name in ARRAY_NAMES)
    layouts = [(array.dtype.name, array.shape) for array in (digests, source_keys, thumbnails)]
    column = ("uint64", (digests.size,))
    if layouts != [column, column, ("uint8", (digests.size, THUMBNAIL_SIZE, THUMBNAIL_SIZE))]:
        raise ValueError(f"unexpected types and shapes {layouts}")
    rows = zip(digests.tolist(), source_keys.tolist(), thumbnails, strict=True)
    return frozenset(
        ImageSignature(f"{digest:016x}", source_key, thumbnail.tobytes())
        for digest, source_key, thumbnail in rows
    )
