"""Any detector's boxes as JSON or as YOLO text files, read into arrays. See docs/formats.md."""

import json
import math
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ffs_mmdet.datasets.formats.common import read_lines
from ffs_mmdet.datasets.image_io import walk_files
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.utils.errors import InputError

MAX_BYTES = 2**31
_EXAMPLE = '[{"file_name": "1.jpg", "bbox": [9, 9, 50, 40], "category": "dog", "score": 0.9}]'
_OPTIONAL_COLUMNS = ("outlier_score", "logits")
# What a parsed box leaves in the JSON list.
_CONSUMED = object()
NO_FRAME = -1
YOLO_NAMES_FILE = "classes.txt"
# A YOLO box may extend past the image, but a larger value is in pixels or percent.
_MAX_NORMALIZED_COORDINATE = 2.0


class BoxFile(NamedTuple):
    path: Path
    boxes: BoxPredictions  # `image_index` and `label` index the two lists below, in any order
    file_names: list[str]
    categories: list[str | int]  # class names, COCO category ids, or YOLO class indices
    frames: np.ndarray  # (N,): each box's frame number, or NO_FRAME
    has_image_ids: bool = False  # `file_names` holds the `image_id` of COCO results
    is_yolo: bool = False  # coordinates are fractions of the image's size
    has_confidence: bool = True


def read_boxes(path: Path) -> BoxFile:
    """Read a JSON file, or a directory of YOLO files."""
    if path.is_dir():
        return _read_yolo_directory(path)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.suffix.lower() == ".txt":
        raise InputError(f"{path}: for YOLO files, name the directory that contains them")
    return read_box_file(path)


def _read_yolo_directory(directory: Path) -> BoxFile:
    files = [file for file in walk_files(directory) if file.suffix.lower() == ".txt"]
    names_files = [file for file in files if file.name.lower() == YOLO_NAMES_FILE]
    if not (files := [file for file in files if file not in names_files]):
        raise InputError(f"{directory}: contains no YOLO prediction files such as 0001.txt")
    if len(names_files) > 1:
        raise InputError(f"{directory}: contains {len(names_files)} {YOLO_NAMES_FILE}; keep one")
    # The directories of a run are not those of its images, so they only tell equal names apart.
    has_unique_names = len({file.name.casefold() for file in files}) == len(files)
    builder, value_count, file = _ColumnBuilder(), None, directory
    try:
        class_names = []
        for file in names_files:
            class_names = list(filter(None, read_lines(file)))
        for file in files:
            parts = [part for part in file.relative_to(directory).parts if part != "labels"]
            file_name = file.name if has_unique_names else "/".join(parts)
            builder.add_image(file_name)
            for line_number, line in enumerate(read_lines(file), 1):
                if not line:
                    continue
                try:
                    value_count = value_count or len(line.split())
                    entry = _parse_yolo_line(line, value_count, class_names)
                    builder.consume({"file_name": file_name, **entry})
                except ValueError as error:
                    raise ValueError(f"line {line_number}: {error}") from error
    except ValueError as error:
        raise InputError(f"{file}: cannot be read: {error}") from error
    return builder.build(directory)._replace(is_yolo=True, has_confidence=value_count != 5)


def _parse_yolo_line(line: str, value_count: int, class_names: Sequence[str]) -> dict[str, object]:
    """Return the box as an entry of the JSON format, in fractions of the image's size."""
    if len(values := line.split()) not in (5, 6):
        raise ValueError(
            "expected class, center x, center y, width, height and optionally confidence, "
            f"separated by spaces, got {line!r:.80}"
        )
    if len(values) != value_count:
        raise ValueError("only some boxes have a confidence")
    index, x, y, width, height, confidence = [*map(float, values), 1.0][:6]
    if not (index.is_integer() and index >= 0):
        raise ValueError(f"the class must be an index from 0, got {values[0]}")
    if class_names and index >= len(class_names):
        raise ValueError(f"the class {index:g} is past the {len(class_names)} of {YOLO_NAMES_FILE}")
    if max(map(abs, (x, y, width, height))) > _MAX_NORMALIZED_COORDINATE:
        raise ValueError(f"coordinates must be fractions of the image's size, got {line!r:.80}")
    return {
        "bbox": [x - width / 2, y - height / 2, width, height],
        "score": confidence,
        "category_id": int(index),
        "category": class_names[int(index)] if class_names else None,
    }


def read_box_file(path: Path) -> BoxFile:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: is larger than 2 GiB; write a detections file from Python")
    builder = _ColumnBuilder()
    try:
        entries = json.loads(path.read_bytes(), object_hook=builder.consume)
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as JSON: {error}") from error
    except (KeyError, ValueError, TypeError, OverflowError) as error:
        cause = f"has no {error}" if isinstance(error, KeyError) else f"cannot be read: {error}"
        raise InputError(f"{path}: box {builder.entry_count} {cause}") from error
    if not isinstance(entries, list) or any(entry is not _CONSUMED for entry in entries):
        raise InputError(f"{path}: is not a list of boxes such as {_EXAMPLE}")
    return builder.build(path)


class _ColumnBuilder:
    """Appends each box to typed arrays as it is parsed, since dictionaries need more memory."""

    def __init__(self) -> None:
        self.entry_count = 0
        self._file_names: dict[str, int] = {}
        self._categories: dict[str | int, int] = {}
        self._indices, self._corners, self._confidence = array("i"), array("f"), array("f")
        self._columns: dict[str, array[float]] = {}
        self._frames = array("i")
        self._image_key = ""  # `file_name` or `image_id`, as the first box has it

    def add_image(self, name: str) -> int:
        """Return the index of the image, which need not have a box."""
        return self._file_names.setdefault(name, len(self._file_names))

    def consume(self, entry: Mapping[str, object]) -> object:
        if "bbox" not in entry and "file_name" not in entry:
            return entry  # a nested value, such as a segmentation
        self.entry_count += 1
        # The proposals of a predictions.json are not detections of a class.
        if entry.get("proposal") is not True:
            self._append(entry)
        return _CONSUMED

    def build(self, path: Path) -> BoxFile:
        count = len(self._confidence)
        image_index, label = np.array(self._indices, np.int32).reshape(-1, 2).T
        columns: dict[str, np.ndarray] = {
            name: np.frombuffer(values, np.float32) for name, values in self._columns.items()
        }
        if "logits" in columns:
            columns["logits"] = columns["logits"].reshape(count, -1)
        boxes = BoxPredictions(
            box=np.array(self._corners, np.float32).reshape(-1, 4),
            label=label,
            image_index=image_index,
            confidence=np.array(self._confidence, np.float32),
            columns=columns,
        )
        return BoxFile(
            path,
            boxes,
            list(self._file_names),
            list(self._categories),
            np.array(self._frames, np.int32),
            has_image_ids=self._image_key == "image_id",
        )

    def _append(self, entry: Mapping[str, object]) -> None:
        x, y, width, height = _parse_numbers(entry["bbox"], "bbox", 4)
        if min(width, height) < 0:
            raise ValueError(f"bbox {entry['bbox']} has a negative width or height")
        (confidence,) = _parse_numbers([entry["score"]], "score", 1)
        if not 0 <= confidence <= 1:
            raise ValueError(f"the score {entry['score']} is not between 0 and 1")
        name = entry.get("category")
        category = _parse_integer(entry, "category_id") if name is None else str(name).strip()
        self._frames.append(
            NO_FRAME if entry.get("frame") is None else _parse_integer(entry, "frame")
        )
        self._append_optional_columns(entry)
        self._indices.append(self.add_image(self._parse_image_name(entry)))
        self._indices.append(self._categories.setdefault(category, len(self._categories)))
        self._corners.extend((x, y, x + width, y + height))
        self._confidence.append(confidence)

    def _parse_image_name(self, entry: Mapping[str, object]) -> str:
        if not self._image_key:
            is_coco_result = "image_id" in entry and "file_name" not in entry
            self._image_key = "image_id" if is_coco_result else "file_name"
        if isinstance(name := entry[self._image_key], str):
            return name
        if self._image_key == "file_name":
            raise TypeError(f"file_name must be text, got {name!r}")
        return str(_parse_integer(entry, "image_id"))

    def _append_optional_columns(self, entry: Mapping[str, object]) -> None:
        row_count = len(self._confidence)
        if row_count == 0:
            self._columns = {name: array("f") for name in _OPTIONAL_COLUMNS if name in entry}
        for name in _OPTIONAL_COLUMNS:
            if (name in entry) != (name in self._columns):
                raise ValueError(f"only some boxes have {name}")
        for name, column in self._columns.items():
            values = entry[name] if name == "logits" else [entry[name]]
            length = len(column) // row_count if row_count else None
            column.extend(_parse_numbers(values, name, length))


def _parse_integer(entry: Mapping[str, object], key: str) -> int:
    value = entry[key]
    number = float(value) if isinstance(value, str) else value
    if not isinstance(number, int | float) or isinstance(number, bool) or number != int(number):
        raise ValueError(f"{key} must be an integer, got {value!r:.80}")
    return int(number)


def _parse_numbers(values: object, key: str, length: int | None) -> Sequence[float]:
    if not isinstance(values, list) or not values or length not in (None, len(values)):
        raise ValueError(f"{key} must have {length or 'some'} numbers, got {values!r:.80}")
    numbers = list(map(float, values))
    if not math.isfinite(sum(numbers)):
        raise ValueError(f"{key} is not finite: {values!r:.80}")
    return numbers
