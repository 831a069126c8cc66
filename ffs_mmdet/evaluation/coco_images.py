"""The images that the `image_id` of COCO results refers to.

Results name no files. An id is looked up in the annotation file that lists the image; an image
that none lists has its file's stem as its id, as in COCO itself and in Ultralytics' results.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffs_mmdet.datasets.formats import coco
from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.evaluation.box_files import BoxFile
from ffs_mmdet.structures.datasets import Dataset
from ffs_mmdet.utils.errors import InputError

# Annotations are in the images' directory, or up to two levels above it (`images/val`).
_SEARCH_DEPTH = 3


class CocoImages(NamedTuple):
    image_ids: dict[Path, str]  # by absolute path
    names_by_id: dict[int, str]  # the categories of the first annotation file


def locate_coco_images(
    file: BoxFile, paths: Sequence[Path], datasets: Iterable[Dataset] = ()
) -> CocoImages:
    """Take the ids of `paths` from `datasets`, or else from annotation files near the images."""
    coco_images = CocoImages({}, {})
    if not file.has_image_ids:
        return coco_images

    def add_dataset(dataset: Dataset) -> None:
        image_ids = {
            image.path.absolute(): str(image.image_id)
            for image in dataset.images
            if image.image_id is not None
        }
        if not coco_images.names_by_id and not image_ids.keys().isdisjoint(absolute_paths):
            categories = dataset.category_ids.items()
            coco_images.names_by_id.update((number, name) for name, number in categories)
        coco_images.image_ids.update(image_ids | coco_images.image_ids)

    absolute_paths = [path.absolute() for path in paths]
    for dataset in datasets:
        add_dataset(dataset)
    paths_by_directory = defaultdict(list)
    for path in absolute_paths:
        paths_by_directory[path.parent].append(path)
    for directory, image_paths in paths_by_directory.items():
        candidates = _read_nearby_datasets(directory)
        while coco_images.image_ids.keys().isdisjoint(image_paths):
            if (candidate := next(candidates, None)) is None:
                break
            add_dataset(candidate)
    return coco_images


def match_image_ids(file: BoxFile, paths: Sequence[Path], coco_images: CocoImages) -> np.ndarray:
    """Return for each of the file's ids the index of its image in `paths`, or -1."""
    indices_by_id, indices_by_stem = defaultdict(list), defaultdict(list)
    for index, path in enumerate(paths):
        image_id = coco_images.image_ids.get(path.absolute())
        indices_by_id[_normalize_id(image_id or path.stem)].append(index)
        if not path.stem.isdecimal():
            indices_by_stem[path.stem].append(index)
    matches = np.full(len(file.file_names), -1)
    for id_index, image_id in enumerate(file.file_names):
        indices = indices_by_id.get(_normalize_id(image_id)) or indices_by_stem.get(image_id, [-1])
        if len(indices) > 1:
            raise InputError(
                f"{file.path}: image_id {image_id} may be {paths[indices[0]]} or "
                f"{paths[indices[1]]}; give each box a file_name"
            )
        matches[id_index] = indices[0]
    return matches


def _normalize_id(image_id: str) -> str:
    return str(int(image_id)) if image_id.isdecimal() else image_id


def _read_nearby_datasets(directory: Path) -> Iterator[Dataset]:
    """Yield the COCO splits that may list the images of `directory`, the likeliest first."""
    for root in (directory, *directory.parents)[:_SEARCH_DEPTH]:
        files = coco.list_top_level_files(root)
        for file in sorted(files, key=lambda file: directory.name not in file.stem):
            try:
                dataset = Source(file, None).read()
            except InputError:
                # The images of another split may be missing.
                if root == directory or directory.name in file.stem:
                    raise
            else:
                yield dataset
