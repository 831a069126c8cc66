"""Datasets in their roles: to train on, as inliers, and as outliers."""

import hashlib
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ffs_mmdet.datasets.class_taxonomy import find_overlapping_classes, normalize_class_name
from ffs_mmdet.datasets.flaws import format_flaw
from ffs_mmdet.datasets.formats import coco
from ffs_mmdet.datasets.formats.open_images import VERIFIED_SPLIT
from ffs_mmdet.datasets.implied_classes import find_implying_labels, normalize_label
from ffs_mmdet.datasets.partitioning import read_part
from ffs_mmdet.datasets.sources import Source, locate_source
from ffs_mmdet.datasets.validation import make_layout_error, rename_classes, validate_dataset
from ffs_mmdet.structures.datasets import Annotation, Dataset, EvaluationSets, ImageRecord, Role
from ffs_mmdet.utils.errors import InputError

_logger = logging.getLogger(__name__)


class _InlierSignature(NamedTuple):
    """Identifies a benchmark's inlier classes by their number and one distinctive class."""

    class_counts: tuple[int, ...]
    distinctive_class: str


_VOC = _InlierSignature((20,), "pottedplant")
_BDD = _InlierSignature((8, 10), "rider")
_BDD_DETECTION = _InlierSignature((10,), "rider")
_VIS = _InlierSignature((40,), "earlessseal")
# The outlier lists of the VOS and STUD authors: the inliers, then the list and its image directory,
# both relative to the outlier dataset.
AUTHORS_LISTS = (
    (_VOC, "annotations/instances_val2017_ood_rm_overlap.json", "val2017"),
    (
        _VOC,
        "ood_classes_rm_overlap/COCO-Format/val_coco_format.json",
        "ood_classes_rm_overlap/images",
    ),
    (_BDD_DETECTION, "annotations/instances_val2017_ood_wrt_bdd_rm_overlap.json", "val2017"),
    (_BDD, "annotations/instances_val2017_ood_wrt_bdd.json", "val2017"),
    (_BDD, "nu_ood.json", "."),
    (_VIS, "annotations/instances_val2017_ood_wrt_vis.json", "train2017"),
)
BY_AUTHORS, BY_RULE, UNLABELED = "authors' list", "by rule", "unlabelled"


def read_training_set(sources: Sequence[str], classes: Sequence[str]) -> Dataset:
    """Return the images that have an object. A class outside `classes` is an error."""
    datasets = [_read_source(locate_source(source), classes) for source in sources]
    for dataset in datasets:
        for image in dataset.images:
            if unknown_names := _list_unknown_names(image, classes):
                raise make_layout_error(
                    dataset.origin,
                    f"{image.path.name} has the unknown class {unknown_names[0]!r}; the config's "
                    f"classes are {', '.join(classes)}",
                    dataset.layout,
                )
    datasets = [_select_images(dataset, dataset.images, "holds no images") for dataset in datasets]
    images = [
        image
        for dataset in datasets
        for image in dataset.images
        if not all(annotation.crowd for annotation in image.annotations)
    ]
    first = datasets[0]
    if not images:
        raise make_layout_error(first.origin, "has no image with an object", first.layout)
    return replace(first, images=images, flaws=[flaw for part in datasets for flaw in part.flaws])


def read_inlier_set(source: str | Path, classes: Sequence[str]) -> Dataset:
    """Return all images. Annotations of `classes` are renamed to that spelling."""
    dataset = _read_source(locate_source(source), classes)
    has_known_object = any(
        annotation.name in classes for image in dataset.images for annotation in image.annotations
    )
    cause = f"has no labeled object of the model's classes ({', '.join(classes)})"
    dataset = replace(dataset, classes=tuple(classes), role=Role.INLIERS)
    return _select_images(dataset, dataset.images if has_known_object else [], cause)


def read_calibration_set(source: str | Path, classes: Sequence[str]) -> Dataset:
    """Return the images that have no annotation outside `classes`."""
    dataset = _read_source(locate_source(source), classes)
    images = [image for image in dataset.images if not _list_unknown_names(image, classes)]
    dataset = replace(dataset, role=Role.INLIERS)
    return _select_images(dataset, images, "every image shows a class that the model does not know")


def read_outlier_set(source: str | Path, classes: Sequence[str]) -> Dataset:
    """Return the images that have no label overlapping `classes`."""
    located_source = locate_source(source)
    if dataset := _read_authors_list(located_source, classes):
        dataset = replace(dataset, role=Role.OUTLIERS, selection=BY_AUTHORS)
        return _select_images(dataset, dataset.images, "lists no images")
    dataset = _read_source(located_source, classes)
    if dataset.role is Role.HELD_OUT:
        return _select_images(dataset, dataset.images, "has no class that the model does not know")
    excluded_labels, normalize = find_overlapping_classes(classes), normalize_class_name
    selection = BY_RULE if dataset.classes else UNLABELED
    if dataset.label_caveat:
        excluded_labels |= find_implying_labels(classes)
        normalize, selection = normalize_label, f"{selection}; {dataset.label_caveat}"
    images = [
        image
        for image in dataset.images
        if excluded_labels.isdisjoint(map(normalize, image.image_labels))
        if excluded_labels.isdisjoint(normalize(name) for name, _, _ in image.annotations)
    ]
    dataset = replace(dataset, role=Role.OUTLIERS, selection=selection)
    return _select_images(dataset, images, "has no outliers: every image shows an inlier class")


def read_mixed_set(source: str | Path, classes: Sequence[str]) -> Dataset:
    """Return all images. An object that may be known or unknown becomes a region to ignore."""
    dataset = _read_source(locate_source(source), classes)
    overlapping_classes = find_overlapping_classes(classes)

    def ignore_if_ambiguous(annotation: Annotation) -> Annotation:
        name = annotation.name
        is_ambiguous = name not in classes and normalize_class_name(name) in overlapping_classes
        return annotation._replace(crowd=True) if is_ambiguous else annotation

    images = [
        replace(image, annotations=tuple(map(ignore_if_ambiguous, image.annotations)))
        for image in dataset.images
    ]
    images = images if any(image.annotations for image in images) else []
    return _select_images(replace(dataset, role=Role.MIXED), images, "has no labeled objects")


def read_outlier_sets(sources: Sequence[str | Path], classes: Sequence[str]) -> list[Dataset]:
    return _make_names_unique(read_outlier_set(source, classes) for source in sources)


def read_evaluation_sets(
    inliers: str, outliers: Sequence[str], classes: Sequence[str], mixed: Sequence[str] = ()
) -> EvaluationSets[Dataset]:
    outliers = [outliers] if isinstance(outliers, str) else outliers
    mixed_sets = _make_names_unique(read_mixed_set(source, classes) for source in mixed)
    return EvaluationSets(
        read_inlier_set(inliers, classes), read_outlier_sets(outliers, classes), mixed_sets
    )


def is_tuning_image(file_name: str) -> bool:
    """Select the fixed third of all images on which settings are tuned, by name alone."""
    return hashlib.sha256(Path(file_name).stem.encode()).digest()[0] % 3 == 0


def _list_unknown_names(image: ImageRecord, classes: Sequence[str]) -> list[str]:
    return [annotation.name for annotation in image.annotations if annotation.name not in classes]


def _make_names_unique(datasets: Iterable[Dataset]) -> list[Dataset]:
    datasets_by_name: dict[str, Dataset] = {}
    for dataset in datasets:
        name, number = dataset.name, 1
        while name in datasets_by_name:
            number += 1
            name = f"{dataset.name}-{number}"
        datasets_by_name[name] = replace(dataset, name=name)
    return list(datasets_by_name.values())


def _read_authors_list(source: Source, classes: Sequence[str]) -> Dataset | None:
    names = set(map(normalize_class_name, classes))
    for inliers, file, directory in AUTHORS_LISTS:
        if (
            len(classes) in inliers.class_counts
            and inliers.distinctive_class in names
            and source.split in (None, directory, VERIFIED_SPLIT)
            and (source.path / file).is_file()
        ):
            name = source.path.resolve().name
            return coco.read_image_list(
                source.path / file, source.path / directory, name=name, split=directory
            )
    return None


def _read_source(source: Source, classes: Sequence[str]) -> Dataset:
    """Read `source`, with its classes renamed to their spelling in `classes`."""
    if isinstance(classes, str):
        raise InputError(
            f"classes must be a list or tuple of names, got the string {classes!r}; a tuple of one "
            f"name needs a trailing comma: ({classes!r},)"
        )
    if len(set(classes)) < len(classes):
        raise InputError(f"a class is named twice in {', '.join(classes)}")
    if source.split and "@" in source.split:
        return read_part(source.path, source.split, classes)
    dataset = source.read()
    spellings = {normalize_class_name(name): name for name in classes}
    new_names = {
        name: spellings.get(normalize_class_name(name), name)
        for name in dataset.classes
        if name not in classes
    }
    return rename_classes(dataset, new_names)


def _select_images(dataset: Dataset, images: Sequence[ImageRecord], cause_if_empty: str) -> Dataset:
    """Return `dataset` with only `images`, validated, and log its flaws."""
    if not images:
        raise make_layout_error(dataset.origin, cause_if_empty, dataset.layout)
    dataset = validate_dataset(replace(dataset, images=images))
    if dataset.flaws:
        first = dataset.flaws[0]
        _logger.warning(
            f"{dataset.name}: {len(dataset.flaws)} skipped or repaired, which `ffs inspect` lists. "
            f"The first: {format_flaw(first)} ({first.action})"
        )
    return dataset
