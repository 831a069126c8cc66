"""A cheap hash of a dataset."""

import hashlib

from ffs_mmdet.structures.datasets import Dataset


def compute_fingerprint(dataset: Dataset) -> str:
    """Hash the images' names, file sizes and annotations, but not their directory or pixels."""
    digest = hashlib.sha256()
    for image in dataset.images:
        properties = (image.path.name, image.path.stat().st_size, image.video, image.frame)
        digest.update(repr((properties, list(map(tuple, image.annotations)))).encode())
    return digest.hexdigest()[:16]
