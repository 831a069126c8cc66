"""nuImages: the labeled key frames."""

from collections import defaultdict
from pathlib import Path

from ffs_mmdet.datasets.formats.common import read_json, report_read_errors
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.datasets.validation import make_annotation
from ffs_mmdet.structures.datasets import Annotation, Dataset, ImageRecord

NAME = "nuImages"
LAYOUT = """\
  nuimages/v1.0-val/{category,object_ann,sample_data}.json
  nuimages/samples/CAM_FRONT/n003-2018-01-02-11-48-43+0800__CAM_FRONT__1514865067391098.jpg"""
# By the prefix of the publisher's name. Any other class keeps its last word, such as "debris".
_SHORT_NAMES = {
    "human.pedestrian.personal_mobility": "personal mobility",
    "human.pedestrian.stroller": "stroller",
    "human.pedestrian.wheelchair": "wheelchair",
    "human.pedestrian": "pedestrian",
    "movable_object.trafficcone": "traffic cone",
    "vehicle.bus": "bus",
    "vehicle.construction": "construction vehicle",
    "vehicle.emergency.police": "police car",
}
_IGNORED_PREFIXES = ("vehicle.ego", "flat.")


def recognises(path: Path) -> bool:
    return any(directory.is_dir() for directory in path.glob("v1.0-*"))


def read(path: Path, split: str | None) -> Dataset:
    directories = filter(Path.is_dir, path.glob("v1.0-*"))
    splits = [directory.name.removeprefix("v1.0-") for directory in directories]
    split = choose_split(path, split, splits, ("val", "mini"), LAYOUT)
    tables = path / f"v1.0-{split}"
    with report_read_errors(file := tables / "category.json", LAYOUT) as cursor:
        names = {row["token"]: _shorten_name(row["name"]) for row in cursor.track(read_json(file))}
    annotations: dict[str, list[Annotation]] = defaultdict(list)
    with report_read_errors(file := tables / "object_ann.json", LAYOUT) as cursor:
        for row in cursor.track(read_json(file)):
            if name := names[row["category_token"]]:
                annotations[row["sample_data_token"]].append(make_annotation(name, row["bbox"]))
    with report_read_errors(file := tables / "sample_data.json", LAYOUT) as cursor:
        images = [
            ImageRecord(
                path / row["filename"],
                tuple(annotations[row["token"]]),
                (int(row["width"]), int(row["height"])),
            )
            for row in cursor.track(read_json(file))
            if row["is_key_frame"]
        ]
    classes = tuple(dict.fromkeys(filter(None, names.values())))
    return Dataset(path.resolve().name, tables, classes, images, split, LAYOUT)


def _shorten_name(name: str) -> str | None:
    if name.startswith(_IGNORED_PREFIXES):
        return None
    matches = (short_name for prefix, short_name in _SHORT_NAMES.items() if name.startswith(prefix))
    return next(matches, name.rpartition(".")[2])
