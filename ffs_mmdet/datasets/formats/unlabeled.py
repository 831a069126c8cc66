"""A directory of images without labels."""

import re
from pathlib import Path

from ffs_mmdet.datasets.file_index import FileIndex, index_directory
from ffs_mmdet.datasets.formats.common import read_head, sample_evenly
from ffs_mmdet.datasets.image_io import SUFFIXES
from ffs_mmdet.structures.datasets import Dataset, ImageRecord
from ffs_mmdet.utils.errors import InputError

NAME = "unlabeled images"
LAYOUT = f"  any directory of images ({', '.join(sorted(SUFFIXES))}), without labels"
_LABEL_DIRECTORIES = frozenset({"annotations", "annots", "labels", "label_2", "imagesets"})
_LABEL_SUFFIXES = (".json", ".jsonl", ".xml", ".csv", ".tsv", ".txt")
# Keys of LabelMe, CVAT, Label Studio, VIA, Create ML, Supervisely and CSV exports, or four numbers
# at the end of a line.
_BOX_SYNTAX = re.compile(
    r"\b(x_?min|xtl|b(ounding_?)?box|box2d|shapes|regions|rectanglelabels|annotations?|exterior)\b"
    r"|([ ,\t]-?[\d.]{1,24}){4}\r?$",
    re.IGNORECASE | re.MULTILINE,
)


def recognises(path: Path) -> bool:
    return path.is_dir()


def read(path: Path, split: str | None) -> Dataset:
    directory = path / (split or "")
    index = index_directory(directory)
    # Taking a labeled dataset for unlabeled images would count its inliers as outliers.
    if file := _find_label_file(index):
        raise InputError(
            f"{directory}: has labels in {file.relative_to(directory)}, but is not one dataset of "
            "a known format (COCO, VOC, YOLO or KITTI). Convert the labels, or name the dataset's "
            "own directory or, if all its images are outliers, a directory with the images alone"
        )
    images = [ImageRecord(image) for image in index.images]
    return Dataset(directory.resolve().name, directory, (), images, "all", LAYOUT)


def _find_label_file(index: FileIndex) -> Path | None:
    for suffix in _LABEL_SUFFIXES:
        for file in sample_evenly(index.get_files(suffix), 100):
            directories = map(str.lower, file.relative_to(index.root).parent.parts)
            head = read_head(file)
            # A detector's output has scores, and does not label the images.
            has_boxes = _BOX_SYNTAX.search(head) and not (head[:1] == "[" and '"score"' in head)
            if suffix == ".txt" and not index.image_finder.has_image(file.stem):
                has_boxes = has_boxes and any(name in head.lower() for name in SUFFIXES)
            if has_boxes or not _LABEL_DIRECTORIES.isdisjoint(directories):
                return file
    return None
