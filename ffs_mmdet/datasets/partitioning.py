"""A user's dataset in its parts: to train on, to validate on, and held out.

The parts are a function of the data and the model's classes, so a config can name them as
`PATH:@train`, `PATH:@val` and `PATH:@held-out`.
"""

import hashlib
import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path

from ffs_mmdet.datasets.class_taxonomy import normalize_class_name
from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.datasets.near_duplicates import exclude_near_duplicates, group_near_duplicates
from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.datasets.validation import make_layout_error, rename_classes, validate_dataset
from ffs_mmdet.structures.datasets import Dataset, ImageRecord, Role

PARTS = ("train", "val", "held-out")
VALIDATION_FRACTION = 0.2
# A group counts as one sample, so the fraction grows until the validation set has enough groups.
MIN_VALIDATION_GROUPS, MAX_VALIDATION_FRACTION = 20, 0.4
# A group with more of the images than this, such as the only video, leaves too few to validate on.
MAX_GROUP_FRACTION = 0.9
# Patterns of split names, in order of preference.
_TRAINING_PATTERNS = ("train(2017)?", ".*train.*")
_VALIDATION_PATTERNS = ("val(2017)?", "(?!.*train).*val.*", ".*test.*")

_split_cache = ContextVar[dict[Source, tuple[Dataset, Dataset]]]("split_cache")
_logger = logging.getLogger(__name__)


@contextmanager
def cache_splits() -> Iterator[None]:
    """Read and split each source only once in this context, however often a config names it."""
    with _split_cache.set({}):
        yield


def read_train_and_val(source: Source) -> tuple[Dataset, Dataset]:
    """Return the dataset's own splits, or else split it automatically.

    No validation image is a near-duplicate of a training image.
    """
    cache, key = _split_cache.get({}), source._replace(path=source.path.absolute())
    if key not in cache:
        cache[key] = _merge_class_spellings(*_read_splits(source))
    return cache[key]


def partition_dataset(train: Dataset, val: Dataset, classes: Sequence[str]) -> dict[str, Dataset]:
    """Return `PARTS`. An image that shows a class outside `classes` is held out as a whole.

    In training, its unlabeled object would be learned as background.
    """
    dataset_names, known_names = {*train.classes, *val.classes}, set(classes)
    model_spellings = {
        normalize_class_name(name): name for name in classes if name not in dataset_names
    }
    renames = {
        name: model_spellings.get(normalize_class_name(name), name)
        for name in dataset_names - known_names
    }
    parts = {}
    held_out_images: list[ImageRecord] = []
    for part_name, dataset in (
        ("train", rename_classes(train, renames)),
        ("val", rename_classes(val, renames)),
    ):
        known_images: list[ImageRecord] = []
        for image in dataset.images:
            is_known = all(annotation.name in known_names for annotation in image.annotations)
            (known_images if is_known else held_out_images).append(image)
        parts[part_name] = replace(dataset, images=known_images)
    held_out = replace(val, name="held-out", images=held_out_images, role=Role.HELD_OUT)
    return {**parts, "held-out": held_out}


def read_part(path: Path, split: str, classes: Sequence[str]) -> Dataset:
    """`split` is `[SPLIT]@PART`."""
    split_name, _, part_name = split.rpartition("@")
    if part_name not in PARTS:
        cause = f"has no part @{part_name}; choose from @{', @'.join(PARTS)}"
        raise make_layout_error(path, cause, "")
    train, val = read_train_and_val(Source(path, split_name or None))
    return partition_dataset(train, val, classes)[part_name]


def _read_splits(source: Source) -> tuple[Dataset, Dataset]:
    split_names = [] if source.split else source.list_splits()
    val_name = None
    if len(split_names) > 1:
        if (train_name := _find_split_name(_TRAINING_PATTERNS, split_names)) is None:
            choices = ", :".join(sorted(split_names))
            cause = f"has no one training split; add one of :{choices}"
            raise make_layout_error(source.path, cause, "")
        source = source._replace(split=train_name)
        val_name = _find_split_name(_VALIDATION_PATTERNS, split_names)
    train = validate_dataset(source.read())
    if not _has_annotations(train):
        raise make_layout_error(train.origin, "has no labeled objects", source.expected_layout)
    if val_name:
        val = validate_dataset(source._replace(split=val_name).read())
        if _has_annotations(val := _exclude_leaked_images(train, val)):
            return train, val
    train, val = _split_validation_set(train)
    if not _has_annotations(val := _exclude_leaked_images(train, val)):
        cause = "has too few images to set some aside, counting near-duplicates as one"
        raise make_layout_error(train.origin, cause, "")
    return train, val


def _find_split_name(patterns: Sequence[str], split_names: Sequence[str]) -> str | None:
    """Return the match of the first pattern that has exactly one."""
    for pattern in patterns:
        matches = [name for name in split_names if re.fullmatch(pattern, name, re.IGNORECASE)]
        if len(matches) == 1:
            return matches[0]
    return None


def _has_annotations(dataset: Dataset) -> bool:
    return any(image.annotations for image in dataset.images)


def _exclude_leaked_images(train: Dataset, val: Dataset) -> Dataset:
    references = read_signatures(image.path for image in train.images)
    images = exclude_near_duplicates(val.images, references)
    if excluded_count := len(val.images) - len(images):
        _logger.warning(
            f"Excluded {excluded_count} of {len(val.images)} validation images of {val.name}: "
            "they are near-duplicates of training images."
        )
    return replace(val, images=images)


def _split_validation_set(dataset: Dataset) -> tuple[Dataset, Dataset]:
    """Assign whole groups of near-duplicates. The first group of each class goes to training."""
    groups = _list_groups(dataset)
    min_image_count = VALIDATION_FRACTION * len(dataset.images)
    max_image_count = MAX_VALIDATION_FRACTION * len(dataset.images)
    min_group_count = min(MIN_VALIDATION_GROUPS, min_image_count)
    train_images: list[ImageRecord] = []
    val_images: list[ImageRecord] = []
    trained_classes: set[str] = set()
    val_group_count = 0
    for group in groups:
        classes = {annotation.name for image in group for annotation in image.annotations}
        needs_images = len(val_images) < min_image_count
        has_capacity = len(val_images) + len(group) <= max_image_count
        needs_groups = val_group_count < min_group_count and has_capacity
        if classes <= trained_classes and (needs_images or needs_groups):
            val_images += group
            val_group_count += 1
        else:
            train_images += group
            trained_classes |= classes
    val = replace(dataset, images=val_images, split="set aside")
    return replace(dataset, images=train_images), val


def _list_groups(dataset: Dataset) -> list[Sequence[ImageRecord]]:
    """Return the groups of near-duplicates in a pseudorandom order, set by their content."""
    images = dataset.images
    images_by_id: dict[int, list[ImageRecord]] = defaultdict(list)
    for image, group_id in zip(images, group_near_duplicates(images), strict=True):
        images_by_id[group_id].append(image)
    if repeated_count := len(images) - len(images_by_id):
        _logger.info(
            f"{repeated_count} of {len(images)} images of {dataset.name} are near-duplicates or "
            f"video frames of others. Splitting them as {len(images_by_id)} groups."
        )
    groups: list[Sequence[ImageRecord]] = []
    for group in images_by_id.values():
        if len(group) > MAX_GROUP_FRACTION * len(images):
            frames = sorted(group, key=lambda image: (image.video or "", image.frame, image.path))
            block_size = math.ceil(VALIDATION_FRACTION * len(frames))
            groups += itertools.batched(frames, block_size, strict=False)
        else:
            groups.append(group)
    signatures = read_signatures(image.path for image in images)
    keys = {
        image.path: hashlib.sha256((image.video or signature.digest).encode()).digest()
        for image, signature in zip(images, signatures, strict=True)
    }

    def compute_sort_key(group: Sequence[ImageRecord]) -> tuple[bool, bytes]:
        # A group with most of the images comes first, and therefore goes to training.
        is_minority = 2 * len(group) <= len(images)
        return is_minority, min(keys[image.path] for image in group)

    return sorted(groups, key=compute_sort_key)


def _merge_class_spellings(train: Dataset, val: Dataset) -> tuple[Dataset, Dataset]:
    """In a format without a list of categories, "Car" and "car" are one class."""
    if train.category_ids:
        return train, val
    spellings = sorted({*train.classes, *val.classes})
    preferred_spellings = {name.casefold(): name for name in spellings}
    renames = {name: preferred_spellings[name.casefold()] for name in spellings}
    return rename_classes(train, renames), rename_classes(val, renames)
