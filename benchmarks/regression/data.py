"""A fingerprint of the generated data, to tell a change of the data from a change of a method."""

import hashlib

from benchmarks.regression.scores import FIT_SOURCE, INLIER_SOURCE, OUTLIER_SOURCE
from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.datasets.splits import read_evaluation_sets, read_training_set
from ffs_mmdet.datasets.synthetic import KNOWN


def compute_data_fingerprint() -> str:
    """Hash every pixel, box and class name that the checks read."""
    training = read_training_set(["@scenes:train", "@clips:train", FIT_SOURCE], KNOWN)
    digest = hashlib.sha256()
    for dataset in (training, *read_evaluation_sets(INLIER_SOURCE, [OUTLIER_SOURCE], KNOWN)):
        for image in dataset.images:
            labels = [(name, *map(float, box)) for name, box, _ in image.annotations]
            digest.update(read_rgb(image.path).tobytes() + repr(labels).encode())
    return digest.hexdigest()[:16]
