"""Text files that list the images of a split."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ffs_mmdet.datasets.file_index import FileIndex, respell_path
from ffs_mmdet.datasets.formats.common import read_head, read_lines, report_read_errors
from ffs_mmdet.datasets.image_io import SUFFIXES
from ffs_mmdet.datasets.pairing import describe_mismatch, make_reference
from ffs_mmdet.datasets.split_names import find_split_name
from ffs_mmdet.structures.datasets import Flaw, FlawAction

# A path, and any columns that follow it, such as the path of the label file.
_PATH_COLUMN = re.compile(rf".*?(?:{'|'.join(map(re.escape, SUFFIXES))})(?=\s|$)", re.IGNORECASE)
# A line of VOC's classification lists, such as cat_train.txt.
_CLASSIFICATION_LINE = re.compile(r"\S+\s+-?[01]\s*(\n|$)")


@dataclass
class Split:
    origin: Path
    images: list[Path] = field(default_factory=list)
    flaws: list[Flaw] = field(default_factory=list)
    is_listed: bool = False


def find_image_lists(index: FileIndex, candidates: Sequence[Path]) -> list[Path]:
    """Return the lists in `ImageSets`, else the `candidates` that are named after a split."""
    in_image_sets = [
        file
        for file in candidates
        if file.parent.name == "ImageSets" or file.parent.parts[-2:] == ("ImageSets", "Main")
        if not ("_" in file.stem and _CLASSIFICATION_LINE.match(read_head(file)))
    ]
    if in_image_sets:
        return in_image_sets

    def lists_images(file: Path) -> bool:
        lines = read_head(file).splitlines()
        names = (make_reference(file.parent, _get_path(line.strip())).name for line in lines)
        return any(map(index.image_finder.has_image, names))

    return [
        file
        for file in candidates
        if find_split_name([file.stem]) and file.parent.parent.name != "ImageSets"
        if lists_images(file)
    ]


def read_image_list(file: Path, index: FileIndex, split: Split) -> None:
    """Append the listed images to `split`. A path that exists is read, any other found by name."""
    with report_read_errors(file, ""):
        entries = {row: _get_path(line) for row, line in enumerate(read_lines(file), 1) if line}
        images = {row: _find_stated_file(entry, file, index.root) for row, entry in entries.items()}
    references = {
        row: make_reference(file.parent, entries[row]) for row in images if not images[row]
    }
    matches = index.image_finder.match_references(list(references.values()), file.stem)
    for (row, reference), match in zip(references.items(), matches, strict=True):
        if len(match.images) == 1:
            images[row] = match.images[0]
        else:
            cause = describe_mismatch(match, reference.name)
            split.flaws.append(Flaw(file, row, cause, FlawAction.IMAGE_SKIPPED))
    split.images += filter(None, images.values())
    split.is_listed = True


def _get_path(line: str) -> str:
    match = _PATH_COLUMN.match(line)
    return (match[0] if match else line).replace("\\", "/")


def _find_stated_file(entry: str, list_file: Path, root: Path) -> Path | None:
    if "/" not in entry:
        return None
    bases = [list_file.parent] if entry.startswith("./") else [root, list_file.parent]
    for path in (base / entry for base in bases):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            return respell_path(path, root)
    return None
