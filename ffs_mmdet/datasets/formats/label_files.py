"""What the formats with one label file per image share: VOC, YOLO and KITTI."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from ffs_mmdet.datasets.file_index import FileIndex, cache_while_reading
from ffs_mmdet.datasets.formats.common import (
    READ_ERRORS,
    RowCursor,
    describe_read_error,
    drop_duplicates,
    read_head,
    sample_evenly,
)
from ffs_mmdet.datasets.formats.image_lists import Split, find_image_lists, read_image_list
from ffs_mmdet.datasets.pairing import (
    LABEL_WORD,
    Match,
    Reference,
    describe_mismatch,
    find_common_prefix,
)
from ffs_mmdet.datasets.split_names import find_split_kinds, find_split_name, is_split_name
from ffs_mmdet.datasets.validation import make_layout_error
from ffs_mmdet.structures.datasets import Annotation, Flaw, FlawAction, ImageRecord, ImageSize
from ffs_mmdet.utils.errors import InputError

WHOLE_DATASET = "all"
_MAX_SAMPLED_FILES = 40

# Maps a label file and its image to the annotations by row and the image's size. It moves the
# cursor, appends what it repairs to the flaws, and raises one of `READ_ERRORS` for the rest.
type LabelParser = Callable[
    [Path, Path, RowCursor, list[Flaw]], tuple[dict[int, Annotation], ImageSize | None]
]


@dataclass(frozen=True)
class LabelFormat:
    layout: str
    suffix: str
    matches_head: Callable[[str], bool]  # whether a file that starts with this text is a label file
    omits_empty_files: bool = False  # an image without a label file has no objects
    has_image_lists: bool = True
    read_image_name: Callable[[Path], str] | None = None  # if a label file names its image


@dataclass
class Pairing:
    label_files: dict[Path, Path]  # by image
    flaws: list[Flaw]  # of the label files that have no image
    disputed_images: set[Path]  # which an ambiguous label file may belong to


@cache_while_reading
def find_label_directories(index: FileIndex, label_format: LabelFormat) -> dict[str, list[Path]]:
    """Return the files in each directory where a sample has the content of `label_format`."""
    directories = {}
    for directory, files in _group_by_directory(index.get_files(label_format.suffix)).items():
        # Sampling could meet only the empty files of images without objects.
        heads = map(read_head, chain(sample_evenly(files), files))
        if any(map(label_format.matches_head, islice(filter(None, heads), _MAX_SAMPLED_FILES))):
            directories[directory] = files
    return directories


def count_label_files(index: FileIndex, label_format: LabelFormat) -> dict[Path, int]:
    """Return, for each directory of label files, how many have the name of an image."""
    return {
        Path(directory): sum(index.image_finder.has_image(file.stem) for file in files)
        for directory, files in find_label_directories(index, label_format).items()
    }


@cache_while_reading
def pair_label_files(index: FileIndex, label_format: LabelFormat) -> Pairing:
    label_directories = find_label_directories(index, label_format)
    pairing = Pairing({}, [], set())
    unmatched: dict[Path, Match] = {}

    def pair_files(names_by_file: Mapping[Path, str], *, is_fallback: bool) -> None:
        references = [Reference(_get_directory(file), name) for file, name in names_by_file.items()]
        matches = index.image_finder.match_references(references)
        for file, match in zip(names_by_file, matches, strict=True):
            if len(match.images) != 1:
                if not is_fallback:
                    unmatched[file] = match
                    pairing.disputed_images.update(match.images)
                continue
            rival = pairing.label_files.setdefault(image := match.images[0], file)
            if rival is file:
                unmatched.pop(file, None)
            elif not is_fallback and rival.read_bytes() != file.read_bytes():
                raise InputError(f"{image}: has two label files that differ, {rival} and {file}")

    files = chain.from_iterable(label_directories.values())
    pair_files({file: file.stem for file in files}, is_fallback=False)
    if read_image_name := label_format.read_image_name:
        orphans = [file for file, match in unmatched.items() if not match.is_outranked]
        pair_files({file: read_image_name(file) for file in orphans}, is_fallback=True)
    # These directories hold only empty or corrupt label files, or something else.
    image_directories = set(map(_get_directory, index.images))
    other_files = [
        file
        for directory, files in _group_by_directory(index.get_files(label_format.suffix)).items()
        if directory not in label_directories
        if directory in image_directories
        or LABEL_WORD.search(os.path.relpath(directory, index.root))
        for file in files
    ]
    pair_files({file: file.stem for file in other_files}, is_fallback=True)

    for file, match in unmatched.items():
        if match.is_outranked:
            cause = "its image has a label file in a closer directory"
            pairing.flaws.append(Flaw(file, None, cause, FlawAction.NOT_USED))
        elif match.images or label_format.matches_head(read_head(file)):
            cause = describe_mismatch(match, file.stem)
            pairing.flaws.append(Flaw(file, None, cause, FlawAction.IMAGE_SKIPPED))
    pairing.disputed_images -= pairing.label_files.keys()
    return pairing


@cache_while_reading
def find_splits(index: FileIndex, label_format: LabelFormat) -> dict[str, Split]:
    """Split by directory names if they name several splits, else by lists of images, if any."""
    pairing = pair_label_files(index, label_format)
    if not pairing.label_files:
        if not pairing.flaws:
            raise make_layout_error(index.root, "has no label files", label_format.layout)
        raise make_layout_error(pairing.flaws[0].file, pairing.flaws[0].cause, label_format.layout)
    splits = _split_by_directory(index, pairing.label_files)
    if len(splits) > 1 or not label_format.has_image_lists:
        return splits
    used_files = set(pairing.label_files.values())
    candidates = [file for file in index.get_files(".txt") if file not in used_files]
    listed_splits: dict[str, Split] = {}
    for file in find_image_lists(index, candidates):
        read_image_list(file, index, listed_splits.setdefault(file.stem, Split(file)))
    listed_splits = {
        name: split for name, split in listed_splits.items() if split.images or split.flaws
    }
    if not listed_splits:
        return splits
    if all(find_split_kinds(name) in ({"val"}, {"test"}) for name in listed_splits):
        listed_images = {image for split in listed_splits.values() for image in split.images}
        (all_images,) = (split.images for split in splits.values())
        images = [image for image in all_images if image not in listed_images]
        if not pairing.label_files.keys().isdisjoint(images):
            listed_splits["train"] = Split(index.root, images)
    return listed_splits


def _split_by_directory(index: FileIndex, label_files: Mapping[Path, Path]) -> dict[str, Split]:
    """Assign every image of the directories that have a labeled image."""
    label_directories = {
        _get_directory(image): _get_directory(file) for image, file in label_files.items()
    }

    def get_parts(directory: str) -> list[str]:
        return os.path.relpath(directory, index.root).split("/")

    shared_parts = find_common_prefix([get_parts(name) for name in label_directories])
    shared_name = find_split_name(reversed(shared_parts)) or WHOLE_DATASET
    split_names: dict[tuple[str, str], str | None] = {}
    names_by_image: dict[Path, str | None] = {}
    for image in index.images:
        if (directory := _get_directory(image)) not in label_directories:
            continue
        file = label_files.get(image)
        key = directory, _get_directory(file) if file else label_directories[directory]
        if key not in split_names:
            image_parts, label_parts = map(get_parts, key)
            distinct_label_parts = (part for part in label_parts if part not in shared_parts)
            parts = [*image_parts[len(shared_parts) :], *distinct_label_parts]
            # A whole name, such as `val`, outranks a word, such as that in `train_data`.
            split_names[key] = find_split_name([*filter(is_split_name, parts), *parts])
        names_by_image[image] = split_names[key]

    kinds = find_split_kinds(" ".join(filter(None, split_names.values())))
    has_unnamed = None in split_names.values()
    if has_unnamed and kinds <= {"train"}:
        # A lone `train` among other directories is a class, as in car/, bus/ and train/.
        return {shared_name: Split(index.root, list(names_by_image))}
    splits: dict[str, Split] = {}
    for image, name in names_by_image.items():
        name = name or ("other" if "train" in kinds else "train")
        splits.setdefault(name, Split(index.root)).images.append(image)
    return splits


def read_split(
    index: FileIndex,
    label_format: LabelFormat,
    split: Split,
    parse_labels: LabelParser,
    *,
    keep_duplicates: bool = False,
) -> tuple[list[ImageRecord], list[Flaw]]:
    """Return the images of `split` and its flaws, which the caller must count."""
    pairing = pair_label_files(index, label_format)
    images = [
        image for image in dict.fromkeys(split.images) if image not in pairing.disputed_images
    ]
    label_files = [pairing.label_files.get(image) for image in images]
    if not any(label_files) and images:
        cause = f"none of its {len(images)} images has a label file"
        flaw = Flaw(split.origin, None, cause, FlawAction.NOT_USED)
        return [ImageRecord(image) for image in images], [*split.flaws, flaw]

    # An orphan belongs to this split if it lies among its label files, unless a list decides.
    directories = set() if split.is_listed else set(map(_get_directory, filter(None, label_files)))
    flaws = split.flaws + [
        flaw
        if _get_directory(flaw.file) in directories
        else flaw._replace(action=FlawAction.NOT_USED)
        for flaw in pairing.flaws
    ]
    other_labels = {file.stem: file for file in index.get_files(".xml", ".json")}
    records = []
    for image, file in zip(images, label_files, strict=True):
        if file:
            cursor = RowCursor()
            try:
                annotations, size = parse_labels(file, image, cursor, flaws)
            except (*READ_ERRORS, InputError) as error:
                # Without the object of an unreadable row, the image would teach it as background.
                cause = describe_read_error(error)
                flaws.append(Flaw(file, cursor.row, cause, FlawAction.IMAGE_SKIPPED))
                continue
            if keep_duplicates:
                records.append(ImageRecord(image, tuple(annotations.values()), size))
            else:
                records.append(ImageRecord(image, drop_duplicates(file, annotations, flaws), size))
        elif label_format.omits_empty_files and image.stem in other_labels:
            cause = "is in another format than the other label files"
            flaws.append(Flaw(other_labels[image.stem], None, cause, FlawAction.IMAGE_SKIPPED))
        elif label_format.omits_empty_files:
            records.append(ImageRecord(image))
        elif split.is_listed:
            cause = f"has no label file, though {split.origin.name} lists it"
            flaws.append(Flaw(image, None, cause, FlawAction.NO_BOXES_ASSUMED))
            records.append(ImageRecord(image))
        else:
            flaws.append(Flaw(image, None, "has no label file", FlawAction.NOT_USED))
    return records, flaws


def collect_class_names(images: Sequence[ImageRecord]) -> tuple[str, ...]:
    return tuple(sorted({annotation.name for image in images for annotation in image.annotations}))


def _get_directory(file: Path) -> str:
    return str(file).rpartition("/")[0] or "."


def _group_by_directory(files: Iterable[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[_get_directory(file)].append(file)
    return groups
