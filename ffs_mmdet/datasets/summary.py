"""What was read from a dataset, for `ffs inspect` and the start of `ffs train`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from ffs_mmdet.datasets.file_index import index_directory, share_file_index
from ffs_mmdet.datasets.flaws import format_flaw
from ffs_mmdet.datasets.image_signatures import verify_image
from ffs_mmdet.datasets.near_duplicates import group_near_duplicates
from ffs_mmdet.datasets.sources import Source
from ffs_mmdet.datasets.validation import validate_dataset
from ffs_mmdet.structures.datasets import Dataset, Flaw, FlawAction, ImageRecord
from ffs_mmdet.utils.errors import InputError


class ClassCounts(NamedTuple):
    image_count: int
    box_count: int


class NearDuplicates(NamedTuple):
    """A group of distinct files that show the same scene."""

    images: Sequence[Path]
    splits: Sequence[str]  # none of which contains the others' images, as `trainval` does


@dataclass(frozen=True)
class DatasetSummary:
    path: Path
    format: str
    splits: Mapping[str, Dataset]
    errors: Mapping[str, str]  # of the splits that cannot be read
    near_duplicates: Sequence[NearDuplicates]
    flaws: Sequence[Flaw]

    def to_dict(self) -> dict[str, object]:
        return {
            "path": str(self.path),
            "format": self.format,
            "splits": {name: _describe_split(split) for name, split in self.splits.items()},
            "errors": dict(self.errors),
            "near_duplicates": [
                {"images": list(map(str, group.images)), "splits": list(group.splits)}
                for group in self.near_duplicates
            ],
            "flaws": [{**flaw._asdict(), "file": str(flaw.file)} for flaw in self.flaws],
        }


def summarize_source(source: Source) -> DatasetSummary:
    """Read and decode `source.split`, or every split. Raise InputError if none can be read."""
    splits, errors = {}, {}
    with share_file_index():
        names = [] if source.split else source.list_splits()
        for name in names if len(names) > 1 else [source.split]:
            try:
                dataset = validate_dataset(source._replace(split=name).read())
            except InputError as error:
                errors[name or ""] = str(error)
            else:
                splits[dataset.split] = dataset
        if not splits:
            raise InputError(next(iter(errors.values())))
        format_name = source.detect_format()
        images = {image.path: image for split in splits.values() for image in split.images}
        flaws = _merge_flaws(list(splits.values()))
        if names and not errors:
            flaws += _find_unused_images(source.path, images, flaws)
    near_duplicates = _find_near_duplicates(list(images.values()), splits)
    for image in images.values():
        try:
            verify_image(image)
        except InputError as error:
            cause = str(error).removeprefix(f"{image.path}: ")
            flaws.append(Flaw(image.path, None, cause, FlawAction.UNRESOLVED))
    return DatasetSummary(source.path, format_name, splits, errors, near_duplicates, flaws)


def count_classes(dataset: Dataset) -> dict[str, ClassCounts]:
    """Return the counts of each class that has a box, in the declared order."""
    image_counts, box_counts = Counter[str](), Counter[str]()
    for image in dataset.images:
        names = [annotation.name for annotation in image.annotations]
        image_counts.update(set(names))
        box_counts.update(names)
    return {
        name: ClassCounts(image_counts[name], box_counts[name])
        for name in (*dataset.classes, *box_counts)
        if name in box_counts
    }


def format_summary(summary: DatasetSummary, max_flaws: int | None = None) -> str:
    """Return tables of the splits and classes, then the near-duplicates, flaws and errors."""
    lines = [f"{summary.path}: {summary.format}", "", _tabulate_splits(summary.splits), ""]
    if class_table := _tabulate_classes(summary.splits):
        lines += [class_table, ""]
    groups = summary.near_duplicates
    if groups:
        crossing_count = sum(len(group.splits) > 1 for group in groups)
        lines.append(
            f"Near-duplicates: {sum(len(group.images) for group in groups)} images; "
            f"groups: {len(groups)}; groups in several splits: {crossing_count}"
        )
    else:
        lines.append("Near-duplicates: none")
    lines.append(f"Flaws: {len(summary.flaws) or 'none'}")
    for flaw in summary.flaws[:max_flaws]:
        if flaw.file != summary.path and flaw.file.is_relative_to(summary.path):
            flaw = flaw._replace(file=flaw.file.relative_to(summary.path))
        lines.append(f"  {format_flaw(flaw)} ({flaw.action})")
    if max_flaws is not None and len(summary.flaws) > max_flaws:
        lines.append(f"  and {len(summary.flaws) - max_flaws} more, which `ffs inspect` lists")
    lines += (f"The split {name} cannot be read: {error}" for name, error in summary.errors.items())
    return "\n".join(lines)


def _merge_flaws(datasets: Sequence[Dataset]) -> list[Flaw]:
    """List each flaw once. One split's orphan label file is an unused file to the others."""
    flaws: dict[tuple[Path, int | None, str], Flaw] = {}
    for flaw in (flaw for dataset in datasets for flaw in dataset.flaws):
        key = flaw.file, flaw.row, flaw.cause
        if key not in flaws or flaws[key].action is FlawAction.NOT_USED:
            flaws[key] = flaw
    return list(flaws.values())


def _find_unused_images(
    path: Path, used_images: Mapping[Path, ImageRecord], flaws: Sequence[Flaw]
) -> Iterator[Flaw]:
    """Yield a flaw per directory for the images that no split has and no flaw names."""
    flawed_names = {name for flaw in flaws for name in (flaw.file.name, flaw.file.stem)}
    names_by_directory = defaultdict(list)
    for image in index_directory(path).images:
        if image not in used_images and flawed_names.isdisjoint((image.name, image.stem)):
            names_by_directory[image.parent].append(image.name)
    for directory, names in names_by_directory.items():
        cause = f"has images that are in no split: {len(names)}, such as {names[0]}"
        yield Flaw(directory, None, cause, FlawAction.NOT_USED)


def _find_near_duplicates(
    images: Sequence[ImageRecord], splits: Mapping[str, Dataset]
) -> list[NearDuplicates]:
    paths = {name: {image.path for image in split.images} for name, split in splits.items()}
    # A union of splits, such as `trainval`, would make every group span several.
    paths = {
        name: members
        for name, members in paths.items()
        if not any(members > others for others in paths.values())
    }
    # Frames of one video count only if they look alike.
    stills = [replace(image, video=None) if image.video else image for image in images]
    groups = defaultdict(list)
    for image, group_id in zip(images, group_near_duplicates(stills), strict=True):
        groups[group_id].append(image.path)
    return [
        NearDuplicates(group, [name for name in paths if not paths[name].isdisjoint(group)])
        for group in groups.values()
        if len(group) > 1
    ]


def _count_split(dataset: Dataset) -> dict[str, int]:
    return {
        "image_count": len(dataset.images),
        "box_count": sum(len(image.annotations) for image in dataset.images),
        "images_without_boxes": sum(not image.annotations for image in dataset.images),
    }


def _describe_split(dataset: Dataset) -> dict[str, object]:
    classes = {name: counts._asdict() for name, counts in count_classes(dataset).items()}
    return {**_count_split(dataset), "classes": classes}


def _tabulate_splits(splits: Mapping[str, Dataset]) -> str:
    rows = [(name, *_count_split(split).values()) for name, split in splits.items()]
    return tabulate(
        rows, ("split", "images", "boxes", "images without boxes"), disable_numparse=[0]
    )


def _tabulate_classes(splits: Mapping[str, Dataset]) -> str:
    counts_by_split = list(map(count_classes, splits.values()))
    rows = [
        [name, *(count for counts in counts_by_split for count in counts.get(name, (0, 0)))]
        for name in dict.fromkeys(name for counts in counts_by_split for name in counts)
    ]
    headers = ["\nclass", *(f"{name}\n{unit}" for name in splits for unit in ("images", "boxes"))]
    return tabulate(rows, headers, disable_numparse=[0]) if rows else ""
