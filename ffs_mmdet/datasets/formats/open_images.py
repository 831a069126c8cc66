"""Open Images, V4 to V7: boxes as fractions of the image, classes as ids with a name table."""

import csv
import operator
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import chain
from pathlib import Path

from ffs_mmdet.datasets.formats.common import RowCursor, report_read_errors
from ffs_mmdet.datasets.image_io import find_images, read_size
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.datasets.validation import make_annotation, make_layout_error
from ffs_mmdet.structures.datasets import Annotation, Dataset, ImageRecord

NAME = "Open Images"
LAYOUT = """\
  openimages/class-descriptions-boxable.csv
  openimages/validation-annotations-bbox.csv
  openimages/validation-annotations-human-imagelabels-boxable.csv  (required by :verified)
  openimages/validation/0001eeaf4aed83f9.jpg"""
_BOXES_SUFFIX = "-annotations-bbox.csv"
# The validation split, with its human-verified image-level labels required.
VERIFIED_SPLIT = "verified"
_IMAGE_LABELS_FILE = "validation-annotations-human-imagelabels-boxable.csv"
_IMAGE_LABELS_SOURCES = (
    f"Download https://storage.googleapis.com/openimages/v5/{_IMAGE_LABELS_FILE}, or for VOC "
    "unpack the authors' ood_classes_rm_overlap beside it, from "
    "https://drive.google.com/file/d/1UPuxoE1ZqCfCZX48H7bWX7GGIJsTUrt5"
)


def _find_files(path: Path, pattern: str) -> list[Path]:
    return sorted([*path.glob(pattern), *path.glob(f"annotations/{pattern}")])


def recognises(path: Path) -> bool:
    return bool(
        _find_files(path, f"*{_BOXES_SUFFIX}") or _find_files(path, "*class-descriptions*.csv")
    )


def read(path: Path, split: str | None) -> Dataset:
    # Later releases put their version in front, as in oidv6-train-annotations-bbox.csv.
    splits = {
        file.name.removesuffix(_BOXES_SUFFIX).rpartition("-")[2]: file
        for file in _find_files(path, f"*{_BOXES_SUFFIX}")
    }
    requires_image_labels = split == VERIFIED_SPLIT
    requested_split = "validation" if requires_image_labels else split
    split = choose_split(path, requested_split, splits, ("validation", "test"), LAYOUT)
    names = _read_class_names(path)
    if not (path / split).is_dir():
        raise make_layout_error(path / split, "is missing", LAYOUT)
    # The publisher's downloader fetches chosen images, so the directory says which ones count.
    files = {file.stem: file for file in find_images(path / split)}
    sizes = {stem: read_size(file) for stem, file in files.items()}
    annotations: dict[str, list[Annotation]] = defaultdict(list)
    with report_read_errors(splits[split], LAYOUT) as cursor:
        for row in _read_records(splits[split], cursor):
            if (stem := row["imageid"]) not in files:
                continue
            if row["labelname"] not in names:
                raise ValueError(f"the class {row['labelname']} is not in the class descriptions")
            fractions = [float(row[edge]) for edge in ("xmin", "ymin", "xmax", "ymax")]
            corners = map(operator.mul, fractions, sizes[stem] * 2, strict=True)
            crowd = float(row["isgroupof"]) == 1
            annotations[stem].append(make_annotation(names[row["labelname"]], corners, crowd=crowd))
    image_labels = _read_image_labels(path, split, files, names)
    if requires_image_labels and not image_labels:
        cause = (
            "is missing, or labels none of the images. Without image-level labels, images that "
            f"show inlier classes pass as outliers. {_IMAGE_LABELS_SOURCES}"
        )
        raise make_layout_error(path / _IMAGE_LABELS_FILE, cause, LAYOUT)
    # Labels are not exhaustive, so nothing is known of an image without any box.
    images = [
        ImageRecord(
            file,
            tuple(annotations[stem]),
            sizes[stem],
            image_labels=tuple(image_labels.get(stem, ())),
        )
        for stem, file in files.items()
        if annotations[stem]
    ]
    classes = tuple(dict.fromkeys(names.values()))
    caveat = "labels not exhaustive" + ("" if image_labels else ", no image-level labels")
    name = path.resolve().name
    return Dataset(name, splits[split], classes, images, split, LAYOUT, label_caveat=caveat)


def _read_image_labels(
    path: Path, split: str, image_ids: Container[str], class_names: Mapping[str, str]
) -> dict[str, list[str]]:
    """Return the positive labels of each image that has any verified label."""
    labels: dict[str, list[str]] = {}
    # V7 abbreviates "validation" to "val".
    for file in _find_files(path, f"*{split[:3]}*-annotations-human-imagelabels*.csv"):
        with report_read_errors(file, LAYOUT) as cursor:
            for row in _read_records(file, cursor):
                if row["imageid"] in image_ids:
                    positive_labels = labels.setdefault(row["imageid"], [])
                    if float(row["confidence"]) and row["labelname"] in class_names:
                        positive_labels.append(class_names[row["labelname"]])
    return labels


def _read_class_names(path: Path) -> dict[str, str]:
    patterns = ("*class-descriptions-boxable.csv", "*class-descriptions.csv")
    files = (file for pattern in patterns for file in _find_files(path, pattern))
    file = next(files, path / "class-descriptions-boxable.csv")
    with report_read_errors(file, LAYOUT) as cursor:
        rows = _read_rows(file, cursor, start_marker="/")
        return {row[0]: row[1] for row in rows if row[0].startswith("/")}


def _read_records(file: Path, cursor: RowCursor) -> Iterator[dict[str, str]]:
    """Yield each row by its lowercase column names."""
    rows = _read_rows(file, cursor, start_marker="imageid")
    header = [name.lower() for name in next(rows, [])]
    if "imageid" not in header:
        raise ValueError("it has no header with ImageID")
    for row in rows:
        yield dict(zip(header, row, strict=False))


def _read_rows(file: Path, cursor: RowCursor, *, start_marker: str) -> Iterator[list[str]]:
    """Yield the rows from the first line that has `start_marker`, split by its separator."""
    with file.open(encoding="utf-8-sig", newline="") as stream:
        lines = cursor.track(stream)
        first_line = next((line for line in lines if start_marker in line.lower()), "")
        separator = max(",;\t|", key=first_line.count)
        for row in csv.reader(
            chain([first_line], lines), delimiter=separator, skipinitialspace=True
        ):
            if any(cells := [cell.strip() for cell in row]):
                yield cells
