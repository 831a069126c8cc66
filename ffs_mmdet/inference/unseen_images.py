"""The images of a dataset that may validate or calibrate a model."""

import logging
from dataclasses import replace

from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.datasets.near_duplicates import exclude_near_duplicates, select_distinct_images
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.structures.datasets import Dataset

_logger = logging.getLogger(__name__)


def exclude_training_images(predictor: Predictor, dataset: Dataset) -> Dataset:
    """Remove near-duplicates of the images that were trained or fitted on. None may be left."""
    if not (references := predictor.training_signatures):
        return dataset
    images = exclude_near_duplicates(dataset.images, references)
    if images and (excluded_count := len(dataset.images) - len(images)):
        _logger.warning(
            f"Excluded {excluded_count} images of {dataset.name} that the model was trained on, "
            "or that are near-duplicates of those."
        )
    return replace(dataset, images=images)


def exclude_exact_training_images(predictor: Predictor, dataset: Dataset) -> Dataset:
    """Remove only the byte-identical copies, which leaves a published split as it is."""
    digests = {signature.digest for signature in predictor.training_signatures}
    signatures = read_signatures(image.path for image in dataset.images)
    pairs = zip(dataset.images, signatures, strict=True)
    return replace(dataset, images=[image for image, row in pairs if row.digest not in digests])


def select_calibration_images(predictor: Predictor, dataset: Dataset) -> Dataset:
    """Exclude training images and repeated scenes: a conformal quantile needs independent boxes."""
    unseen_images = exclude_training_images(predictor, dataset).images
    images = select_distinct_images(unseen_images)
    if repeated_count := len(unseen_images) - len(images):
        _logger.info(
            f"Calibrating on {len(images)} distinct images of {dataset.name}, without their "
            f"{repeated_count} near-duplicates."
        )
    return replace(dataset, images=images)
