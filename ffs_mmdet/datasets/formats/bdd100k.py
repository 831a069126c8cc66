"""BDD100K box tracking (MOT 2020) and detection (Detection 2020), in Scalabel's format.

Splits `track_SPLIT` and `det_SPLIT` select a task. A plain `SPLIT` is tracking if the directory has
tracking labels, else detection.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ffs_mmdet.datasets.formats.common import read_json, report_read_errors
from ffs_mmdet.datasets.split_names import choose_split
from ffs_mmdet.datasets.validation import make_annotation
from ffs_mmdet.structures.datasets import Annotation, Dataset, ImageRecord

NAME = "BDD100K"
TRACKING_LAYOUT = """\
  bdd100k/labels/box_track_20/{train,val}/b1c66a42-6f7d68ca.json
  bdd100k/images/track/{train,val}/b1c66a42-6f7d68ca/b1c66a42-6f7d68ca-0000001.jpg"""
DETECTION_LAYOUT = """\
  bdd100k/labels/det_20/det_{train,val}.json
  bdd100k/images/100k/{train,val}/b1c66a42-6f7d68ca.jpg"""
LAYOUT = f"{TRACKING_LAYOUT}\nor\n{DETECTION_LAYOUT}"
CLASSES = ("pedestrian", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
DETECTION_CLASSES = (*CLASSES, "traffic light", "traffic sign")
# The benchmark treats these as regions to ignore.
_DISTRACTORS = {"other person": "pedestrian", "other vehicle": "car", "trailer": "truck"}
_LABELS = {"track": "labels/box_track_20", "det": "labels/det_20"}
_IMAGES = {"track": "images/track", "det": "images/100k"}


def recognises(path: Path) -> bool:
    return any((path / name).is_dir() for name in (*_LABELS.values(), *_IMAGES.values()))


def list_splits(path: Path) -> list[str]:
    """Return the default task's splits that have both labels and images."""
    task = _get_default_task(path)
    return [
        name for name in _list_task_splits(path, task) if (path / _IMAGES[task] / name).is_dir()
    ]


def read(path: Path, split: str | None) -> Dataset:
    task, _, task_split = (split or "").partition("_")
    if task not in _LABELS:
        task, task_split = _get_default_task(path), split or ""
    labels = path / _LABELS[task]
    layout = TRACKING_LAYOUT if task == "track" else DETECTION_LAYOUT
    split = choose_split(labels, task_split, _list_task_splits(path, task), ("val",), layout)
    image_directory, name = path / _IMAGES[task] / split, path.resolve().name
    if task == "det":
        file = labels / f"det_{split}.json"
        images = _read_detection_file(file, image_directory)
        return Dataset(name, file, DETECTION_CLASSES, images, split, layout)
    files = sorted((labels / split).glob("[!.]*.json"))
    frames = [frame for file in files for frame in read_video(file, image_directory)]
    return Dataset(name, labels / split, CLASSES, frames, split, layout)


def _list_task_splits(path: Path, task: str) -> list[str]:
    labels = path / _LABELS[task]
    if task == "det":
        return sorted(file.stem.removeprefix("det_") for file in labels.glob("det_*.json"))
    return sorted({file.parent.name for file in labels.glob("*/*.json")})


def _get_default_task(path: Path) -> str:
    tasks = (
        task
        for directories in (_LABELS, _IMAGES)
        for task, name in directories.items()
        if (path / name).is_dir()
    )
    return next(tasks, "track")


def _read_detection_file(file: Path, image_directory: Path) -> list[ImageRecord]:
    with report_read_errors(file, DETECTION_LAYOUT) as cursor:
        return [
            ImageRecord(image_directory / frame["name"], _parse_labels(frame, DETECTION_CLASSES))
            for frame in cursor.track(read_json(file))
        ]


def read_video(file: Path, image_directory: Path) -> list[ImageRecord]:
    with report_read_errors(file, TRACKING_LAYOUT) as cursor:
        return [
            ImageRecord(
                image_directory / frame["videoName"] / frame["name"],
                _parse_labels(frame, CLASSES),
                video=frame["videoName"],
                frame=int(frame["frameIndex"]),
            )
            for frame in cursor.track(read_json(file))
        ]


def _parse_labels(frame: dict[str, Any], classes: Collection[str]) -> tuple[Annotation, ...]:
    annotations = []
    for label in frame.get("labels") or []:
        name, box = label["category"], label["box2d"]
        if name not in classes and name not in _DISTRACTORS:
            raise ValueError(f"{name!r} is not a class of this BDD100K task, in {frame['name']}")
        attributes = {key.lower(): value for key, value in (label.get("attributes") or {}).items()}
        # The width is x2 - x1, as in the paper's converted labels. Scalabel's evaluator adds 1.
        corners = (box["x1"], box["y1"], box["x2"], box["y2"])
        crowd = name in _DISTRACTORS or bool(attributes.get("crowd"))
        annotations.append(make_annotation(_DISTRACTORS.get(name, name), corners, crowd=crowd))
    return tuple(annotations)
