"""Decoded images in batches, and a backend's predictions on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.structures.backend import BoxSource, DetectorBackend
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import ImageRecord, ImageSize
from ffs_mmdet.utils.threads import MAX_WORKERS, count_cpus_per_rank, map_in_threads

# Large enough to contain several images of one size, which a backend can run in one pass.
IMAGE_BATCH_SIZE = 32
_MAX_BATCH_BYTES = 100_000_000
# With no more CPUs than this, a decoding thread would only slow the detector's threads.
_DETECTOR_CPU_COUNT = 2


class DetectedBatch(NamedTuple):
    """One entry per image in each list."""

    records: Sequence[ImageRecord]
    pixels: Sequence[np.ndarray]
    predictions: Sequence[BoxPredictions]


def batch_by_bytes[T](
    items: Iterable[T], get_pixels: Callable[[T], np.ndarray], batch_size: int | None = None
) -> Iterator[list[T]]:
    """Yield batches of `batch_size` items, or of fewer if their images are large."""
    batch, byte_count = [], 0
    for item in items:
        batch.append(item)
        byte_count += get_pixels(item).nbytes
        if len(batch) == (batch_size or IMAGE_BATCH_SIZE) or byte_count > _MAX_BATCH_BYTES:
            yield batch
            batch, byte_count = [], 0
    if batch:
        yield batch


def decode_images(records: Iterable[ImageRecord]) -> Iterator[np.ndarray]:
    thread_count = min(MAX_WORKERS, max(0, count_cpus_per_rank() - _DETECTOR_CPU_COUNT))
    return map_in_threads(lambda record: read_rgb(record.path, record.size), records, thread_count)


def detect_in_batches(
    backend: DetectorBackend, records: Sequence[ImageRecord], batch_size: int | None = None
) -> Iterator[DetectedBatch]:
    for batch in _decode_in_batches(records, batch_size):
        yield batch._replace(predictions=backend.predict_boxes(batch.pixels))


def look_up_in_batches(
    source: BoxSource, records: Sequence[ImageRecord], batch_size: int | None = None
) -> Iterator[DetectedBatch]:
    for batch in _decode_in_batches(records, batch_size):
        pairs = zip(batch.records, batch.pixels, strict=True)
        boxes = [source.get_boxes(record.path, get_image_size(pixels)) for record, pixels in pairs]
        yield batch._replace(predictions=boxes)


def get_image_size(pixels: np.ndarray) -> ImageSize:
    return pixels.shape[1], pixels.shape[0]


def _decode_in_batches(
    records: Sequence[ImageRecord], batch_size: int | None
) -> Iterator[DetectedBatch]:
    decoded = zip(records, decode_images(records), strict=True)
    for batch in batch_by_bytes(decoded, lambda pair: pair[1], batch_size):
        batch_records, pixels = zip(*batch, strict=True)
        yield DetectedBatch(batch_records, pixels, ())
