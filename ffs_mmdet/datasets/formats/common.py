"""Reading label files within size limits, with errors that name the file and the row."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from yaml import YAMLError

from ffs_mmdet.datasets.validation import make_layout_error
from ffs_mmdet.structures.datasets import Annotation, Flaw, FlawAction
from ffs_mmdet.utils.garbage_collection import pause_garbage_collection

MAX_JSON_BYTES = 2**31
MAX_TEXT_BYTES = 2**28
MAX_MARKUP_BYTES = 2**24  # XML and YAML
# What parsing a malformed file, or using its values, can raise.
READ_ERRORS = (
    *(ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError),
    *(OSError, ParseError, YAMLError, csv.Error),
)
_HEAD_BYTES = 2**14
_MAX_CAUSE_LENGTH = 300


class RowCursor:
    """The position of the entry that is being parsed, for the error that it may cause."""

    row: int | None = None

    def track[Entry](self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for self.row, entry in enumerate(entries, 1):
            yield entry
        self.row = None


def describe_read_error(error: Exception) -> str:
    match error:
        case FileNotFoundError() | NotADirectoryError():
            return "is missing"
        case KeyError():
            return f"has no entry {error}"
        case RecursionError():
            return "is nested too deeply"
        case UnicodeDecodeError():
            return f"is not {error.encoding.upper()} text; save it as UTF-8"
    return f"cannot be read: {error}"[:_MAX_CAUSE_LENGTH]


@contextmanager
def report_read_errors(path: Path, layout: str) -> Iterator[RowCursor]:
    """Convert the exceptions of a missing or malformed file to an InputError that names it."""
    cursor = RowCursor()
    try:
        yield cursor
    except READ_ERRORS as error:
        location = f"row {cursor.row}: " if cursor.row else ""
        raise make_layout_error(path, location + describe_read_error(error), layout) from error


def read_bytes(path: Path, max_bytes: int) -> bytes:
    if (size := path.stat().st_size) > max_bytes:
        raise ValueError(f"it has {size >> 20:,} MiB, and the limit is {max_bytes >> 20:,} MiB")
    return path.read_bytes()


def read_json(path: Path) -> Any:
    if not (content := read_bytes(path, MAX_JSON_BYTES)):
        raise ValueError("it is empty")
    with pause_garbage_collection():
        return json.loads(content)


def read_lines(path: Path) -> list[str]:
    """Return every line, stripped, so that an index gives the line number."""
    text = read_bytes(path, MAX_TEXT_BYTES).decode("utf-8-sig")
    return [line.strip() for line in text.splitlines()]


def read_head(path: Path) -> str:
    """Return the ASCII characters at the start of a file, to recognize its format by."""
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES).replace(b"\0", b"").decode("ascii", "ignore").strip()
    except OSError:
        return ""


def sample_evenly[Item](items: Sequence[Item], count: int = 20) -> Sequence[Item]:
    return items[:: max(1, len(items) // count)]


def order_corners(corners: Iterable[float | str]) -> tuple[list[float], bool]:
    """Return left, top, right and bottom, and whether `corners` had another order."""
    left, top, right, bottom = map(float, corners)
    is_swapped = right < left or bottom < top
    if right < left:
        left, right = right, left
    if bottom < top:
        top, bottom = bottom, top
    return [left, top, right, bottom], is_swapped


def drop_duplicates(
    file: Path, annotations_by_row: dict[int, Annotation], flaws: list[Flaw]
) -> tuple[Annotation, ...]:
    """Return one image's distinct annotations, appending the others to `flaws`."""
    first_rows: dict[Annotation, int] = {}
    for row, annotation in annotations_by_row.items():
        if (first_row := first_rows.setdefault(annotation, row)) != row:
            flaws.append(Flaw(file, row, f"duplicates row {first_row}", FlawAction.REPAIRED))
    return tuple(first_rows)
