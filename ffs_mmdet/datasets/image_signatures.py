"""Verification, digest and signature of an image file, from one read per process."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ffs_mmdet.datasets.image_io import decode_thumbnail
from ffs_mmdet.structures.datasets import ImageRecord, ImageSize
from ffs_mmdet.structures.image_signatures import THUMBNAIL_SIZE, ImageSignature
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_content_digest
from ffs_mmdet.utils.threads import MAX_WORKERS, count_cpus_per_rank, map_in_threads

# Roboflow exports each augmented version of `X.jpg` as `X_jpg.rf.HASH.jpg`.
_ROBOFLOW_NAME = re.compile(r"(?P<source>.+?)[._]rf[._][0-9A-Za-z]{16,}")
_FILES_PER_TASK = 32


class _ScannedFile(NamedTuple):
    signature: ImageSignature
    stored_size: ImageSize = (0, 0)
    upright_size: ImageSize = (0, 0)  # after applying the EXIF orientation
    decoding_error: str = ""


def read_signatures(paths: Iterable[Path]) -> list[ImageSignature]:
    """Return each file's signature. A file that does not decode gets a blank thumbnail."""
    thread_count = min(MAX_WORKERS, count_cpus_per_rank())
    batches = map_in_threads(
        lambda batch: [_scan_file(path).signature for path in batch],
        itertools.batched(paths, _FILES_PER_TASK, strict=False),
        thread_count if thread_count > 1 else 0,
    )
    return list(itertools.chain.from_iterable(batches))


def verify_image(image: ImageRecord) -> ImageSize:
    """Return the size that `read_rgb` gives, if the image decodes and has its labeled size."""
    scanned = _scan_file(image.path)
    if scanned.decoding_error:
        raise InputError(scanned.decoding_error)
    if image.size and image.size not in (scanned.stored_size, scanned.upright_size):
        raise InputError(
            "{}: has {} x {} pixels, but was labeled at {} x {}".format(
                image.path, *scanned.upright_size, *image.size
            )
        )
    return image.size or scanned.upright_size


def _scan_file(path: Path) -> _ScannedFile:
    status = path.stat()
    return _scan_file_version(path.absolute(), status.st_size, status.st_mtime_ns)


@cache
def _scan_file_version(path: Path, _byte_count: int, _modification_time: int) -> _ScannedFile:
    """The last two parameters are part of the cache key, so that a changed file is read again."""
    content = path.read_bytes()
    signature = ImageSignature(compute_content_digest(content), _compute_source_key(path))
    try:
        thumbnail, stored_size, upright_size = decode_thumbnail(path, content, THUMBNAIL_SIZE)
    except InputError as error:
        return _ScannedFile(signature, decoding_error=str(error))
    return _ScannedFile(signature._replace(thumbnail=thumbnail), stored_size, upright_size)


def _compute_source_key(path: Path) -> int:
    if not (match := _ROBOFLOW_NAME.match(path.stem)):
        return 0
    return int.from_bytes(hashlib.blake2s(os.fsencode(match["source"]), digest_size=8).digest())
