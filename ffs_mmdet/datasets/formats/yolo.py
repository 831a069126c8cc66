"""YOLO text labels: per line a class index, and a box or polygon in fractions of the image size."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ffs_mmdet.datasets.file_index import FileIndex, cache_while_reading, index_directory
from ffs_mmdet.datasets.flaws import check_class_numbering, check_flaw_count
from ffs_mmdet.datasets.formats import label_files, yolo_config
from ffs_mmdet.datasets.formats.common import RowCursor, order_corners, read_lines
from ffs_mmdet.datasets.formats.image_lists import Split, read_image_list
from ffs_mmdet.datasets.formats.yolo_config import ClassNames
from ffs_mmdet.datasets.image_io import SUFFIXES, read_size
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.datasets.validation import make_annotation, make_layout_error
from ffs_mmdet.structures.datasets import Annotation, Dataset, Flaw, FlawAction, ImageSize
from ffs_mmdet.utils.errors import InputError

NAME = "YOLO"
LAYOUT = """\
  yolo/data.yaml with `names` or `nc`, or classes.txt with one name per line
  yolo/images/train/0001.jpg
  yolo/labels/train/0001.txt with lines of: class, center x, center y, width, height"""
# Boxes may extend past the edge, but a larger value is in pixels or percent.
_MAX_FRACTION = 2.0
_LABEL_LINE = re.compile(
    r"^\s*\d+(\.\d*)?(e\+0\d)?([ \t,;]+[-+]?[\d.]+(e[-+]?\d+)?){4}", re.I | re.M
)
_FORMAT = label_files.LabelFormat(
    LAYOUT, ".txt", lambda head: _LABEL_LINE.search(head) is not None, omits_empty_files=True
)


def recognises(path: Path) -> bool:
    if yolo_config.find_config_files(path):
        return True
    counts = label_files.count_label_files(index_directory(path), _FORMAT)
    return any(counts.values()) or bool(counts and yolo_config.find_names_files(path))


def count_labels(path: Path) -> dict[Path, int]:
    """Labels without class names count as none, so that another format of them is preferred."""
    has_names = yolo_config.find_config_files(path) or yolo_config.find_names_files(path)
    counts = label_files.count_label_files(index_directory(path), _FORMAT)
    return counts if has_names else dict.fromkeys(counts, 0)


def list_splits(path: Path) -> list[str]:
    return list(_find_splits(path)[1])


def read(path: Path, split: str | None) -> Dataset:
    index, splits = _find_splits(path)
    split = choose_split(index.root, split, splits, ("val", "test"), LAYOUT)
    parser = _make_parser(path, index, splits[split])
    images, flaws = label_files.read_split(index, _FORMAT, splits[split], parser.parse_labels)
    check_class_numbering(parser.origin, parser.used_indices, parser.names)
    check_flaw_count(parser.origin, flaws, images)
    ids = {name: index + 1 for index, name in sorted(parser.names.items()) if name}
    classes = tuple(ids) if parser.used_indices else ()
    name = index.root.resolve().name
    return Dataset(name, parser.origin, classes, images, split, LAYOUT, ids, flaws=flaws)


@cache_while_reading
def _find_splits(path: Path) -> tuple[FileIndex, dict[str, Split]]:
    root = path.parent if path.is_file() else path
    index = index_directory(root)
    if not (config_file := yolo_config.select_config_file(path)):
        return index, label_files.find_splits(index, _FORMAT)
    config = yolo_config.read_config(config_file)
    paths_by_split, missing_paths = yolo_config.resolve_stated_paths(config, root)
    cause = f"is missing, though {config_file} names it"
    # A file of which no path exists was written for another copy, and gives only the class names.
    if missing_paths and (paths_by_split or not any(count_labels(root).values())):
        raise InputError(f"{missing_paths[0]}: {cause}")
    if not paths_by_split:
        flaws = [Flaw(missing, None, cause, FlawAction.NOT_USED) for missing in missing_paths]
        splits = label_files.find_splits(index, _FORMAT)
        return index, {
            name: replace(split, flaws=flaws + split.flaws) for name, split in splits.items()
        }
    splits = {name: Split(config_file) for name in paths_by_split}
    for name, stated_paths in paths_by_split.items():
        for stated_path in stated_paths:
            if stated_path.is_dir():
                splits[name].images += _list_images(stated_path, index)
            elif stated_path.suffix.lower() in SUFFIXES:
                splits[name].images.append(stated_path)
            else:
                read_image_list(stated_path, index, splits[name])
    images = (image for split in splits.values() for image in split.images)
    return _extend_index(index, images), splits


def _list_images(directory: Path, index: FileIndex) -> list[Path]:
    prefix = f"{directory}/"
    images = [image for image in index.images if str(image).startswith(prefix)]
    return images or index_directory(directory).images


def _extend_index(index: FileIndex, images: Iterable[Path]) -> FileIndex:
    """Add the `images` that lie outside `index`, and the directories that Ultralytics labels in."""
    if not (external_images := sorted(set(images).difference(index.images))):
        return index
    files = dict.fromkeys((*index.files, *external_images))
    for directory in dict.fromkeys(image.parent for image in external_images):
        mirror = Path(re.sub(r"(?i)(.*/|^)images/", r"\1labels/", f"{directory}/", count=1))
        for label_directory in (mirror, directory):
            files |= dict.fromkeys(index_directory(label_directory).get_files(".txt"))
    return FileIndex(index.root, list(files))


@dataclass
class _Parser:
    origin: Path  # the file that names the classes
    names: ClassNames
    has_keypoints: bool
    used_indices: set[float] = field(default_factory=set)

    def parse_labels(
        self, file: Path, image: Path, cursor: RowCursor, flaws: list[Flaw]
    ) -> tuple[dict[int, Annotation], ImageSize]:
        width, height = read_size(image)
        annotations = {}
        for row, line in enumerate(cursor.track(read_lines(file)), 1):
            if not line:
                continue
            index, *values = map(float, line.split())
            self.used_indices.add(index)
            if index not in self.names:
                raise ValueError(f"the class {index:g} is not among the {len(self.names)} names")
            if self.has_keypoints or _has_keypoints(values):
                del values[4:]
            (left, top, right, bottom), is_swapped = order_corners(_compute_corners(values))
            corners = (left * width, top * height, right * width, bottom * height)
            annotations[row] = make_annotation(self.names[int(index)], corners)
            if is_swapped:
                flaws.append(Flaw(file, row, "the box has a negative size", FlawAction.REPAIRED))
        return annotations, (width, height)


def _make_parser(path: Path, index: FileIndex, split: Split) -> _Parser:
    """Take the class names from the YAML, else from a text file, else number the classes."""
    config_file = yolo_config.select_config_file(path) or yolo_config.find_parent_config_file(path)
    config = yolo_config.read_config(config_file) if config_file else None
    has_keypoints = config is not None and config.has_keypoints
    if config and config.names:
        return _Parser(config.file, config.names, has_keypoints)
    if files := yolo_config.find_names_files(index.root):
        # labelImg writes a list into each directory, and appends to it as classes are added.
        pairing = label_files.pair_label_files(index, _FORMAT)
        directories = {file.parent for file in map(pairing.label_files.get, split.images) if file}
        files = [file for file in files if file.parent in directories] or files
        origin = max(files, key=lambda file: len(yolo_config.read_names_file(file)))
        names = yolo_config.read_names_file(origin)
        for file in files:
            if not yolo_config.read_names_file(file).items() <= names.items():
                raise InputError(f"{file}: numbers the classes differently from {origin}")
        return _Parser(origin, names, has_keypoints)
    if config:
        names = {number: f"class_{number}" for number in range(config.class_count)}
        return _Parser(config.file, names, has_keypoints)
    raise make_layout_error(path, "has YOLO labels, but no file with their class names", LAYOUT)


def _has_keypoints(values: Sequence[float]) -> bool:
    """Whether a box is followed by triples of x, y and visibility, which is 2 if visible."""
    return len(values) % 3 == 1 and 2 in values[6::3] and set(values[6::3]) <= {0, 1, 2}


def _compute_corners(values: Sequence[float]) -> tuple[float, ...]:
    """Convert a box, which a confidence may follow, or a polygon."""
    if not all(abs(value) <= _MAX_FRACTION for value in values):
        raise ValueError("coordinates must be fractions of the image size")
    if len(values) in (4, 5):
        x, y, width, height = values[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(values)} coordinates are neither a box nor a polygon")
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
