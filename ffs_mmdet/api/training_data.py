"""A user's dataset, verified and partitioned for `train` and `fit`."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from ffs_mmdet.datasets import partitioning
from ffs_mmdet.datasets.class_taxonomy import normalize_class_name
from ffs_mmdet.datasets.file_index import share_file_index
from ffs_mmdet.datasets.image_signatures import verify_image
from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.datasets.summary import format_summary, summarize_source
from ffs_mmdet.structures.datasets import Dataset
from ffs_mmdet.utils.errors import InputError

_MAX_LISTED_ERRORS = 20
_logger = logging.getLogger(__name__)


def prepare_training_data(
    source: Source, hold_out: Sequence[str]
) -> tuple[list[str], dict[str, Dataset]]:
    """Return the model's classes, and the parts "train", "val" and "held-out"."""
    with share_file_index():
        _logger.info(format_summary(summarize_source(source), max_flaws=_MAX_LISTED_ERRORS))
        train, val = _verify_images(partitioning.read_train_and_val(source))
    classes = _select_classes([train, val], [hold_out] if isinstance(hold_out, str) else hold_out)
    parts = partitioning.partition_dataset(train, val, classes)
    for name in ("train", "val"):
        if not any(image.annotations for image in parts[name].images):
            raise InputError(
                f"{parts[name].origin}: no image of the {name} part is left that has an object "
                "and no held-out class"
            )
    counts = ", ".join(f"{name} {len(part.images)}" for name, part in parts.items())
    _logger.info(f"Classes: {', '.join(classes)}\nImages: {counts}")
    return classes, parts


def name_part(source: Source, part_name: str) -> str:
    """Return the dataset name under which a config or a model directory reads that part again."""
    return f"{source.path.absolute()}:{source.split or ''}@{part_name}"


def _verify_images(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Decode every image once, so that a corrupt one stops the run before training starts."""
    errors, verified_datasets = [], []
    for dataset in datasets:
        images = []
        for image in dataset.images:
            try:
                images.append(replace(image, size=verify_image(image)))
            except InputError as error:
                errors.append(str(error))
        verified_datasets.append(replace(dataset, images=images))
    if len(errors) > _MAX_LISTED_ERRORS:
        errors[_MAX_LISTED_ERRORS:] = [f"and {len(errors) - _MAX_LISTED_ERRORS} more"]
    if errors:
        raise InputError("\n".join(errors))
    return verified_datasets


def _select_classes(datasets: Sequence[Dataset], hold_out: Sequence[str]) -> list[str]:
    """Return the classes that have an object and are not held out, in their declared order."""
    images = (image for dataset in datasets for image in dataset.images)
    used_names = {annotation.name for image in images for annotation in image.annotations}
    declared_names = dict.fromkeys(name for dataset in datasets for name in dataset.classes)
    names = [name for name in declared_names if name in used_names]
    requested_names = [
        part.strip() if argument not in names else part
        for argument in hold_out
        for part in ([argument] if argument in names else argument.split(","))
    ]
    held_out = {_resolve_class_name(name, names, datasets[0]) for name in requested_names}
    return [name for name in names if name not in held_out]


def _resolve_class_name(requested_name: str, names: Sequence[str], dataset: Dataset) -> str:
    if requested_name in names:
        return requested_name
    normalized_name = normalize_class_name(requested_name)
    matches = [name for name in names if normalize_class_name(name) == normalized_name]
    if len(matches) != 1:
        raise InputError(
            f"{dataset.origin}: has no class {requested_name!r}; choose from {', '.join(names)}"
        )
    return matches[0]
