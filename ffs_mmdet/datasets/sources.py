"""From a name such as `VOCdevkit/VOC2007:train` to a dataset."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from ffs_mmdet.datasets import synthetic
from ffs_mmdet.datasets.file_index import cache_while_reading, index_directory, share_file_index
from ffs_mmdet.datasets.formats import (
    bdd100k,
    coco,
    kitti,
    nuimages,
    open_images,
    unlabeled,
    voc,
    yolo,
    youtube_vis,
)
from ffs_mmdet.datasets.validation import make_layout_error, rename_classes
from ffs_mmdet.structures.datasets import Dataset
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.garbage_collection import pause_garbage_collection

FORMATS = (open_images, bdd100k, youtube_vis, nuimages, voc, kitti, coco, yolo, unlabeled)
# For the message about a missing dataset, by a part of its directory's name.
_FORMATS_BY_DIRECTORY_NAME = {
    "voc": voc,
    "coco": coco,
    "openimages": open_images,
    "bdd": bdd100k,
    "youtube": youtube_vis,
    "nuimages": nuimages,
    "kitti": kitti,
    "yolo": yolo,
}


class Source(NamedTuple):
    path: Path
    split: str | None

    def read(self) -> Dataset:
        with share_file_index(), pause_garbage_collection():
            reader, path = self._select_reader()
            dataset = _read_dataset(reader, path, self.split)
        if not dataset.images:
            raise make_layout_error(dataset.origin, "holds no images", self.expected_layout)
        return dataset

    def list_splits(self) -> list[str]:
        with share_file_index(), pause_garbage_collection():
            reader, path = self._select_reader()
            return list(reader.list_splits(path)) if hasattr(reader, "list_splits") else []

    def detect_format(self) -> str:
        reader, _ = self._select_reader()
        return getattr(reader, "NAME", reader.__name__.rpartition(".")[2])

    @property
    def expected_layout(self) -> str:
        name = self.path.name.lower()
        readers: list[ModuleType] = [
            reader for key, reader in _FORMATS_BY_DIRECTORY_NAME.items() if key in name
        ]
        return "\nor\n".join(reader.LAYOUT for reader in readers or FORMATS)

    def _select_reader(self) -> tuple[ModuleType, Path]:
        if selection := _select_reader(self.path):
            return selection
        cause = "is in no known format"
        if not self.path.exists():
            cause = f"is missing. The data root is {get_data_root()}; FFS_DATA_ROOT sets it"
        raise make_layout_error(self.path, cause, self.expected_layout)


@cache_while_reading
def _read_dataset(reader: ModuleType, path: Path, split: str | None) -> Dataset:
    dataset = reader.read(path, split)
    # macOS stores accents as separate characters, which would make a second class.
    new_names = {name: unicodedata.normalize("NFC", name.strip()) for name in dataset.classes}
    return rename_classes(dataset, new_names)


@cache_while_reading
def _select_reader(path: Path) -> tuple[ModuleType, Path] | None:
    """Return the reader and the path to give it.

    A publisher's fixed layout comes first, then the format that labels the most images.
    """
    by_content = [reader for reader in FORMATS if hasattr(reader, "count_labels")]
    by_layout = [reader for reader in FORMATS if reader not in (*by_content, unlabeled)]
    # An unpacked archive often has one top directory.
    children = list(islice(path.glob("[!._]*"), 2))
    for directory in (path, *children) if len(children) == 1 else (path,):
        if reader := next((reader for reader in by_layout if reader.recognises(directory)), None):
            return reader, directory
    if coco.has_official_layout(path):
        return coco, path
    readers = [reader for reader in by_content if reader.recognises(path)]
    if len(readers) > 1:
        counts = [reader.count_labels(path) for reader in readers]
        best_counts = max(counts, key=lambda label_counts: sum(label_counts.values()))
        _check_single_dataset(path, best_counts, counts)
        return readers[counts.index(best_counts)], path
    if readers:
        return readers[0], path
    return (unlabeled, path) if unlabeled.recognises(path) else None


def _check_single_dataset(
    path: Path, selected_counts: Mapping[Path, int], all_counts: Sequence[Mapping[Path, int]]
) -> None:
    """Raise InputError if another format's labels lie apart, with images of their own."""
    directories = {image.parent for image in index_directory(path).images}
    ancestors = {path}.union(directories, *(directory.parents for directory in directories))

    def find_roots(counts: Mapping[Path, int]) -> set[Path]:
        """Return the nearest directory with images above each directory of labels."""
        return {
            next(parent for parent in (directory, *directory.parents) if parent in ancestors)
            for directory, count in counts.items()
            if count
        }

    roots = find_roots(selected_counts)
    for other in sorted(set().union(*map(find_roots, all_counts)) - roots):
        if not any(root.is_relative_to(other) or other.is_relative_to(root) for root in roots):
            raise InputError(
                f"{path}: has labels in several datasets, such as {min(roots)} and {other}; "
                "name one of them"
            )


def get_data_root() -> Path:
    return Path(os.environ.get("FFS_DATA_ROOT") or "data").expanduser()


def locate_source(source: str | Path) -> Source:
    """Parse `PATH[:SPLIT]`, relative to the data root, or a generated `@NAME[:SPLIT]`."""
    text = str(source)
    name, colon, split = text.rpartition(":")
    if not colon or "/" in split or (get_data_root() / text).exists():
        name, split = text, ""
    if name.startswith("@"):
        return Source(synthetic.ensure_generated(name[1:]), split or None)
    return Source(get_data_root() / Path(name).expanduser(), split or None)


def resolve_cli_path(source: str | Path) -> str:
    """Make `source` absolute if it exists relative to the working directory."""
    source = str(source)
    exists = Path(source).exists() or (":" in source and Path(source.rpartition(":")[0]).exists())
    return str(Path(source).absolute()) if exists else source
