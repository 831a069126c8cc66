"""COCO instances. A flaw's row is the position in the file's `annotations` or `images`."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ffs_mmdet.datasets.file_index import cache_while_reading, index_directory
from ffs_mmdet.datasets.flaws import check_class_numbering, check_flaw_count
from ffs_mmdet.datasets.formats.common import (
    MAX_JSON_BYTES,
    READ_ERRORS,
    describe_read_error,
    drop_duplicates,
    order_corners,
    read_bytes,
    read_json,
    report_read_errors,
    sample_evenly,
)
from ffs_mmdet.datasets.pairing import (
    LABEL_WORD,
    Match,
    describe_mismatch,
    find_common_prefix,
    make_reference,
)
from ffs_mmdet.datasets.split_names import (
    choose_split,
    find_split_kinds,
    find_split_name,
    is_split_name,
)
from ffs_mmdet.datasets.validation import make_annotation, make_layout_error
from ffs_mmdet.structures.datasets import (
    Annotation,
    Dataset,
    Flaw,
    FlawAction,
    ImageRecord,
    ImageSize,
)
from ffs_mmdet.utils.errors import InputError

NAME = "COCO"
LAYOUT = """\
  coco/annotations/instances_val2017.json with images, annotations and categories
  coco/val2017/000000000139.jpg"""
_OFFICIAL_STEM = re.compile(r"instances_(?P<split>(train|val)20\d\d).*")
# The other tasks of the official download, and the outlier lists that `splits.py` reads.
_OTHER_TASK_STEM = re.compile(r"(captions|person_keypoints|stuff|panoptic|image_info)_.*|.*_ood.*")
_ANNOTATION_STEM = re.compile(r"annot|instances|coco|label|result", re.IGNORECASE)

type Entry = Mapping[str, Any]  # an object of the JSON file


def has_official_layout(path: Path) -> bool:
    """Whether `path` can be read without listing its images, of which COCO has 123,287."""
    return any(path.glob("annotations/instances_*20[0-9][0-9].json"))


def recognises(path: Path) -> bool:
    return bool(_find_annotation_files(path))


def count_labels(path: Path) -> dict[Path, int]:
    counts = Counter[Path]()
    for file in _find_annotation_files(path):
        is_readable = file.stat().st_size <= MAX_JSON_BYTES
        counts[file.parent] += file.read_bytes().count(b'"file_name"') if is_readable else 0
    return counts


def list_splits(path: Path) -> list[str]:
    return list(_group_by_split(path))


def read(path: Path, split: str | None) -> Dataset:
    files_by_split = _group_by_split(path)
    # A relabeling of an official split, such as COCO-OOD, is read only by its full name.
    if (named_file := path / f"annotations/instances_{split}.json").is_file():
        files_by_split.setdefault(str(split), [named_file])
    split = choose_split(path, split, files_by_split, ("val2017", "val", "test"), LAYOUT)
    root = path
    if path.is_file():
        root = path.parent
        if LABEL_WORD.search(root.name) and not index_directory(root).images:
            root = root.parent
    dataset, *others = (_read_file(file, root, split) for file in files_by_split[split])
    for other in others:
        dataset = _merge_datasets(dataset, other)
    return dataset


def read_image_list(file: Path, image_directory: Path, *, name: str, split: str) -> Dataset:
    """Read only the images that `file` lists. `validate_dataset` requires all of them."""
    with report_read_errors(file, LAYOUT) as cursor:
        entries = read_json(file)["images"]
        images = []
        for entry in cursor.track(entries):
            path = image_directory / entry["file_name"]
            # The authors' lists may state the directories of their machine.
            path = path if path.is_file() else image_directory / path.name
            images.append(ImageRecord(path, size=_parse_size(entry)))
    return Dataset(name, file, (), images, split, LAYOUT)


def list_top_level_files(directory: Path) -> list[Path]:
    """Return the annotation files in `directory` and its `annotations`, without a deeper search."""
    files = [*directory.glob("[!.]*.json"), *directory.glob("annotations/[!.]*.json")]
    return _select_instance_files(sorted(files))


def parse_coco_annotation(name: str, bbox: Sequence[float], iscrowd: int | None) -> Annotation:
    x, y, width, height = map(float, bbox)
    return make_annotation(name, (x, y, x + width, y + height), crowd=bool(int(iscrowd or 0)))


@cache_while_reading
def _find_annotation_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path] if path.suffix.lower() == ".json" else []
    if has_official_layout(path):
        return _select_instance_files(sorted(path.glob("annotations/[!.]*.json")))
    return _select_instance_files(index_directory(path).get_files(".json"))


def _select_instance_files(files: Sequence[Path]) -> list[Path]:
    if any(file.stem.startswith("instances_") for file in files):
        files = [file for file in files if not _OTHER_TASK_STEM.fullmatch(file.stem)]
    return [
        file for file in files if file.stem.startswith("instances_") or _is_annotation_file(file)
    ]


def _is_annotation_file(file: Path) -> bool:
    """Include an oversized or emptied annotation file, so that reading it reports the cause."""
    with report_read_errors(file, ""):
        if file.stat().st_size > MAX_JSON_BYTES:
            return True
        content = file.read_bytes().replace(b"\0", b"")
    if b'"images"' in content and (b'"categories"' in content or b'"category_id"' in content):
        return True
    has_annotation_name = _ANNOTATION_STEM.search(file.stem) or is_split_name(file.stem)
    is_truncated = b'"images"' in content and not content.rstrip().endswith((b"}", b"]"))
    return bool(has_annotation_name) and (is_truncated or not content.strip(b"{}[] \r\n"))


def _group_by_split(path: Path) -> dict[str, list[Path]]:
    """Name a split after the file's directory, if that is one, and otherwise after the file."""
    files = _find_annotation_files(path)
    file_counts = Counter(file.parent for file in files)
    shared_parts = find_common_prefix([file.parent.parts for file in files])
    # Next to a second directory, a shared one such as `training_data` does not name a split.
    start = len(shared_parts) if len(file_counts) > 1 else len(path.parts)
    files_by_split = defaultdict(list)
    for file in files:
        stem = re.sub(r"^instances_(.+?)(_ood.*)?$", r"\1", file.stem)
        directory_name = find_split_name(reversed(file.parent.parts[start:]))
        if directory_name and file_counts[file.parent] == 1:
            stem = directory_name
        elif directory_name and not find_split_name([stem]):
            stem = f"{directory_name}_{stem}"
        files_by_split[stem].append(file)
    return files_by_split


def _merge_datasets(first: Dataset, second: Dataset) -> Dataset:
    if shared := {image.path for image in first.images} & {image.path for image in second.images}:
        raise InputError(
            f"{first.origin} and {second.origin} both label {min(shared)}; name one of the files"
        )
    classes = tuple(dict.fromkeys((*first.classes, *second.classes)))
    return replace(
        first,
        classes=classes,
        images=[*first.images, *second.images],
        category_ids=first.category_ids if first.category_ids == second.category_ids else {},
        flaws=[*first.flaws, *second.flaws],
    )


def _read_file(file: Path, root: Path, split: str) -> Dataset:
    flaws: list[Flaw] = []
    is_test_split = "test" in find_split_kinds(split)
    with report_read_errors(file, LAYOUT) as cursor:
        content = read_json(file)
        if not isinstance(content, dict):
            raise ValueError("it is not an object with images, annotations and categories")
        names: dict[int | str, str] = {}
        for entry in cursor.track(content["categories"]):
            category_id, name = _parse_id(entry["id"]), _parse_name(entry["name"])
            if names.setdefault(category_id, name) != name:
                raise ValueError(f"two categories have the id {category_id}")
        stated_images: dict[int | str, tuple[str, ImageSize | None]] = {}
        for entry in cursor.track(content["images"]):
            if (image_id := _parse_id(entry["id"])) in stated_images:
                raise ValueError(f"two images have the id {image_id}")
            stated_images[image_id] = entry["file_name"].replace("\\", "/"), _parse_size(entry)
        entries = content.get("annotations", []) if is_test_split else content["annotations"]
        annotations, flawed_ids = _parse_annotations(file, entries, names, stated_images, flaws)
        matches = _find_images(file, root, split, [name for name, _ in stated_images.values()])

    rows_by_path: dict[Path, tuple[dict[int, Annotation], ImageSize | None]] = {}
    ids_by_path: dict[Path, int | str] = {}
    for row, (image_id, match) in enumerate(zip(stated_images, matches, strict=True), 1):
        name, size = stated_images[image_id]
        if len(match.images) != 1:
            flaws.append(Flaw(file, row, describe_mismatch(match, name), FlawAction.IMAGE_SKIPPED))
        elif image_id in flawed_ids:
            continue
        elif (path := match.images[0]) in rows_by_path:
            rows_by_path[path][0].update(annotations[image_id])
            flaws.append(Flaw(file, row, f"lists the image {name} again", FlawAction.REPAIRED))
        else:
            rows_by_path[path] = annotations[image_id], size
            ids_by_path[path] = image_id
    # Published results count every box of the official files, which have a few duplicates.
    is_official = _OFFICIAL_STEM.fullmatch(file.stem)
    images = [
        ImageRecord(
            path,
            tuple(rows.values()) if is_official else drop_duplicates(file, rows, flaws),
            size,
            image_id=ids_by_path[path],
        )
        for path, (rows, size) in rows_by_path.items()
    ]
    check_flaw_count(file, flaws, images)
    ids = {name: number for number, name in names.items() if name and isinstance(number, int)}
    classes = tuple(dict.fromkeys(filter(None, names.values()))) if entries else ()
    return Dataset(root.resolve().name, file, classes, images, split, LAYOUT, ids, flaws=flaws)


def _parse_annotations(
    file: Path,
    entries: Sequence[Entry],
    names: Mapping[int | str, str],
    image_ids: Mapping[int | str, object],
    flaws: list[Flaw],
) -> tuple[dict[int | str, dict[int, Annotation]], set[int | str]]:
    """Return each image's annotations by row, and the images that have an unreadable one."""
    annotations: dict[int | str, dict[int, Annotation]] = defaultdict(dict)
    flawed_ids, used_ids = set(), set()
    for row, entry in enumerate(entries, 1):
        image_id = None
        try:
            if (image_id := _parse_id(entry["image_id"])) not in image_ids:
                raise ValueError(f"image_id {image_id!r} is not in its images")
            used_ids.add(category_id := _parse_id(entry["category_id"]))
            if category_id not in names:
                raise ValueError(f"category_id {category_id!r} is not in its categories")
            corners, is_swapped = order_corners(_parse_corners(entry))
            crowd = bool(int(entry.get("iscrowd") or 0))
            annotations[image_id][row] = make_annotation(names[category_id], corners, crowd=crowd)
            if is_swapped:
                flaws.append(Flaw(file, row, "the bbox has a negative size", FlawAction.REPAIRED))
        except READ_ERRORS as error:
            if image_id is None or image_id not in image_ids:
                flaws.append(Flaw(file, row, describe_read_error(error), FlawAction.BOX_SKIPPED))
            elif image_id not in flawed_ids:
                flawed_ids.add(image_id)
                flaws.append(Flaw(file, row, describe_read_error(error), FlawAction.IMAGE_SKIPPED))
    check_class_numbering(file, used_ids, names)
    return annotations, flawed_ids


def _parse_id(value: object) -> int | str:
    """Make 7, 7.0 and "7" equal, since converters mix them."""
    if isinstance(value, int):
        return value
    if isinstance(value, str):
        return int(value) if value.isdecimal() and value == str(int(value)) else value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    raise ValueError(f"an id must be an integer or text, got {type(value).__name__}")


def _parse_name(value: object) -> str:
    """Return "" for a missing name, which is a flaw of the boxes that use it."""
    return str(value).strip() if type(value) in (str, int) else ""


def _parse_size(entry: Entry) -> ImageSize | None:
    width, height = int(float(entry.get("width") or 0)), int(float(entry.get("height") or 0))
    return (width, height) if width > 0 and height > 0 else None


def _parse_corners(entry: Entry) -> tuple[float, float, float, float]:
    bbox, polygons = entry.get("bbox"), entry.get("segmentation")
    if not bbox and polygons and isinstance(polygons, list):
        values = [float(value) for polygon in polygons for value in polygon]
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError("bbox is not a list of x, y, width and height")
    x, y, width, height = map(float, bbox)
    return x, y, x + width, y + height


def _find_images(file: Path, root: Path, split: str, stated_paths: Sequence[str]) -> list[Match]:
    """Take the split's directory or a stated path that exists. Find the other images by name."""
    directory = root / split
    if not directory.is_dir() and (official_match := _OFFICIAL_STEM.fullmatch(file.stem)):
        directory = root / official_match["split"]
    if directory.is_dir() and set(os.listdir(directory)).issuperset(stated_paths):  # noqa: PTH208
        return [Match((directory / name,)) for name in stated_paths]
    index = index_directory(root)
    references = [make_reference(file.parent, stated_path) for stated_path in stated_paths]
    matches = index.image_finder.match_references(references, file.stem)
    for position, stated_path in enumerate(stated_paths):
        if stated_path.startswith(("/", "../")) and (file.parent / stated_path).is_file():
            matches[position] = Match((file.parent / stated_path,))
    images = [image for match in matches for image in match.images]
    if stated_paths and (not images or _belong_to_other_split(images, root, split)):
        cause = f"lists {len(matches)} images, such as {stated_paths[0]}, but none is in {root}"
        raise make_layout_error(file, cause, LAYOUT)
    return matches


def _belong_to_other_split(images: Sequence[Path], root: Path, split: str) -> bool:
    """Whether `images` lie in another split's directory, and that split's file lists them too.

    They are then namesakes of missing images. Otherwise, both splits share one directory.
    """
    sample = sample_evenly(images)
    kinds = find_split_kinds(" ".join(os.path.relpath(image.parent, root) for image in sample))
    if not kinds or not (split_kinds := find_split_kinds(split)) or kinds & split_kinds:
        return False
    other_files = (
        other_file
        for other_split, files in _group_by_split(root).items()
        if find_split_kinds(other_split) == kinds and "trainval" not in other_split
        for other_file in files
    )
    contents = (read_bytes(other_file, MAX_JSON_BYTES) for other_file in other_files)
    patterns = [rb'["/]%s"' % re.escape(os.fsencode(image.name)) for image in sample]
    return any(all(re.search(pattern, content) for pattern in patterns) for content in contents)
