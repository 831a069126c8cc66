"""Construction, validation and renaming of annotations."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ffs_mmdet.datasets.flaws import check_flaw_count
from ffs_mmdet.datasets.image_io import read_size
from ffs_mmdet.structures.datasets import Annotation, Dataset, Flaw, FlawAction, ImageRecord
from ffs_mmdet.utils.errors import InputError

_MIN_VISIBLE_FRACTION = 0.5
# A box that ends before this coordinate is in fractions of the image size, not in pixels.
_MIN_BOX_END = 1.01
_SIZE_SAMPLE_COUNT = 5


def validate_dataset(dataset: Dataset) -> Dataset:
    """Require that every image exists, clip the boxes to their images, and record the flaws."""
    if missing := [image.path for image in dataset.images if not image.path.is_file()]:
        cause = f"is missing ({len(missing)} in all), though {dataset.origin} lists it"
        raise make_layout_error(missing[0], cause, dataset.layout)
    _check_stated_sizes(dataset.images)
    flaws: list[Flaw] = []
    images = [_clip_boxes(image, flaws) for image in dataset.images]
    check_flaw_count(dataset.origin, flaws, images)
    return replace(dataset, images=images, flaws=(*dataset.flaws, *flaws))


def make_annotation(
    name: str, corners: Iterable[float | str], *, crowd: bool = False
) -> Annotation:
    """Raise ValueError unless `name` is text and `corners` are left, top, right and bottom."""
    left, top, right, bottom = box = tuple(map(float, corners))
    if not name or not isinstance(name, str):
        raise ValueError(f"the class of the box {box} has no name")
    if not (-math.inf < left <= right < math.inf and -math.inf < top <= bottom < math.inf):
        raise ValueError(f"the box {box} of a {name} is not left, top, right, bottom")
    return Annotation(name, (left, top, right, bottom), crowd)


def _check_stated_sizes(images: Sequence[ImageRecord]) -> None:
    """Detect, from a sample of headers, that the images were resized after labeling."""
    sample = images[:: max(1, len(images) // _SIZE_SAMPLE_COUNT)]
    mismatches = []
    for image in sample:
        try:
            if image.size and (size := read_size(image.path, image.size)) != image.size:
                mismatches.append((image.path, *size, *image.size))
        except InputError:
            continue  # The code that decodes the image reports it.
    if 2 * len(mismatches) > len(sample):
        raise InputError(
            "{}: has {} x {} pixels, but was labeled at {} x {}".format(*mismatches[0])
        )


def _clip_boxes(image: ImageRecord, flaws: list[Flaw]) -> ImageRecord:
    """Clip the boxes to the image and drop the empty ones, appending to `flaws`."""
    # Video datasets are too large to open each frame, and their boxes lie inside.
    width, height = image.size or ((math.inf, math.inf) if image.video else (0, 0))
    if all(
        0 <= left < right <= width
        and 0 <= top < bottom <= height
        and max(right, bottom) > _MIN_BOX_END
        for _, (left, top, right, bottom), _ in image.annotations
    ):
        return image
    # The stated size may be wrong, so clipping uses the file's.
    width, height = read_size(image.path, image.size)
    annotations = []
    for annotation in image.annotations:
        left, top, right, bottom = annotation.box
        box = (max(left, 0.0), max(top, 0.0), min(right, width), min(bottom, height))
        area = (right - left) * (bottom - top)
        visible_area = max(box[2] - box[0], 0) * max(box[3] - box[1], 0)
        cause, action = "", FlawAction.BOX_SKIPPED
        if not area:
            cause = "has no area"
        elif not visible_area:
            cause = f"is outside the image of {width} x {height} pixels"
        elif max(right, bottom) < _MIN_BOX_END:
            cause = "is in fractions of the image size, not in pixels"
        else:
            annotations.append(annotation._replace(box=box))
            if visible_area < _MIN_VISIBLE_FRACTION * area:
                cause = f"is mostly outside the image of {width} x {height} pixels"
                action = FlawAction.BOX_CHANGED
        if cause:
            corners = f"({left:g}, {top:g}, {right:g}, {bottom:g})"
            cause = f"the {annotation.name} box {corners} {cause}"
            flaws.append(Flaw(image.path, None, cause, action))
    return replace(image, annotations=tuple(annotations))


def rename_classes(dataset: Dataset, new_names: Mapping[str, str]) -> Dataset:
    """Rename each class that is a key of `new_names`."""
    if all(old_name == new_name for old_name, new_name in new_names.items()):
        return dataset

    def get_name(name: str) -> str:
        return new_names.get(name, name)

    def rename_annotation(annotation: Annotation) -> Annotation:
        return annotation._replace(name=get_name(annotation.name))

    images = [
        replace(image, annotations=tuple(map(rename_annotation, image.annotations)))
        for image in dataset.images
    ]
    classes = tuple(dict.fromkeys(map(get_name, dataset.classes)))
    category_ids = {get_name(name): number for name, number in dataset.category_ids.items()}
    return replace(dataset, classes=classes, images=images, category_ids=category_ids)


def make_layout_error(path: Path, cause: str, layout: str) -> InputError:
    return InputError(
        f"{path}: {cause}\nExpected layout:\n{layout}" if layout else f"{path}: {cause}"
    )
