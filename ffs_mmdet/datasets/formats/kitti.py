"""KITTI object labels. DontCare regions are not objects."""

import re
from pathlib import Path

from ffs_mmdet.datasets.file_index import index_directory
from ffs_mmdet.datasets.flaws import check_flaw_count
from ffs_mmdet.datasets.formats import label_files
from ffs_mmdet.datasets.formats.common import RowCursor, order_corners, read_lines
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.datasets.validation import make_annotation
from ffs_mmdet.structures.datasets import Annotation, Dataset, Flaw, FlawAction

NAME = "KITTI"
LAYOUT = """\
  kitti/training/image_2/000000.png
  kitti/training/label_2/000000.txt"""
_VALUE_COUNT = 14  # after the class; a confidence may follow
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def recognises(path: Path) -> bool:
    return bool(label_files.find_label_directories(index_directory(path), _FORMAT))


def count_labels(path: Path) -> dict[Path, int]:
    return label_files.count_label_files(index_directory(path), _FORMAT)


def list_splits(path: Path) -> list[str]:
    return list(label_files.find_splits(index_directory(path), _FORMAT))


def read(path: Path, split: str | None) -> Dataset:
    index = index_directory(path)
    splits = label_files.find_splits(index, _FORMAT)
    split = choose_split(path, split, splits, ("val", "test"), LAYOUT)
    images, flaws = label_files.read_split(index, _FORMAT, splits[split], _parse_labels)
    check_flaw_count(path, flaws, images)
    classes = label_files.collect_class_names(images)
    return Dataset(path.resolve().name, path, classes, images, split, LAYOUT, flaws=flaws)


def _parse_labels(
    file: Path, image: Path, cursor: RowCursor, flaws: list[Flaw]
) -> tuple[dict[int, Annotation], None]:
    annotations = {}
    for row, line in enumerate(cursor.track(read_lines(file)), 1):
        if not line:
            continue
        name, box = _parse_line(line)
        if name.lower() != "dontcare":
            corners, is_swapped = order_corners(box)
            annotations[row] = make_annotation(name, corners)
            if is_swapped:
                cause = "a maximum is below its minimum"
                flaws.append(Flaw(file, row, cause, FlawAction.BOX_CHANGED))
    return annotations, None


def _parse_line(line: str) -> tuple[str, list[float]]:
    """Return the class, which may contain spaces and numbers, and the box."""
    fields = line.split()
    if len(fields) <= _VALUE_COUNT:
        raise ValueError(f"the class has {len(fields) - 1} numbers, not {_VALUE_COUNT}")
    start = len(fields) - _VALUE_COUNT
    # An extra number is a confidence, unless it ends the name, as in "type 2". With a confidence,
    # the fields compared here are the object's height in meters and the box's right edge.
    if start > 1 and _NUMBER.fullmatch(fields[start - 1]):
        start -= float(fields[start + 6]) <= float(fields[start + 4])
    values = list(map(float, fields[start:]))
    return " ".join(fields[:start]), values[3:7]


def _matches_head(head: str) -> bool:
    # `read_head` drops a class name that is not ASCII.
    fields = head.partition("\n")[0].split()
    numbers = [field for field in fields[-_VALUE_COUNT - 3 :] if _NUMBER.fullmatch(field)]
    if not _VALUE_COUNT <= len(numbers) <= _VALUE_COUNT + 2:
        return False
    # A YOLO polygon can have as many numbers, but they are fractions.
    return numbers[0] != fields[0] or max(map(float, numbers[1:])) > 2


# The lists in ImageSets belong to 3D detection toolkits, and test.txt repeats the training ids.
_FORMAT = label_files.LabelFormat(LAYOUT, ".txt", _matches_head, has_image_lists=False)
