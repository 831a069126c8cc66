"""A model's boxes as a COCO dataset, in the layout that CVAT exports."""

import itertools
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image

from ffs_mmdet.storage.prediction_rows import PredictionRow
from ffs_mmdet.structures.datasets import ImageSize
from ffs_mmdet.structures.frames import Frame

IMAGE_DIRECTORY, ANNOTATION_FILE = "images/default", "annotations/instances_default.json"
_JPEG_QUALITY = 95
_COPIED_SUFFIXES = (".jpg", ".jpeg", ".png")


class PrelabeledImage(NamedTuple):
    file_name: str  # relative to IMAGE_DIRECTORY
    size: ImageSize
    row_indices: Sequence[int]  # of its boxes


def write_image(source: Path, frame: Frame, target: Path) -> None:
    """Copy an upright JPEG or PNG. Encode any other frame, so that all tools show it alike."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if frame.number is None and source.suffix.lower() in _COPIED_SUFFIXES:
        with Image.open(source) as image:
            is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            is_plain = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L")
        if is_upright and is_plain:
            shutil.copyfile(source, target)
            return
    Image.fromarray(frame.pixels).save(target, quality=_JPEG_QUALITY)


def name_groups(group_count: int, classes: Iterable[str]) -> list[str]:
    """Return `unknown` for group 0 and `unknown-N` for group N, prefixed if a class is so named."""
    names = ["unknown", *(f"unknown-{number}" for number in range(1, group_count + 1))]
    used_names = set(classes)
    while used_names.intersection(names):
        names = [f"new-{name}" for name in names]
    return names


def write_annotations(
    directory: Path,
    images: Sequence[PrelabeledImage],
    rows: Sequence[PredictionRow],
    *,
    category_ids: Mapping[str, int],
    group_names: Sequence[str],
    groups: Mapping[int, int],
    model_name: str,
) -> None:
    """Write the boxes of `images`. An unknown box has its group as category.

    Args:
        category_ids: of the known classes.
        groups: the group number by row index. An unknown row that it lacks is in group 0.
    """
    group_ids = zip(group_names, itertools.count(max(category_ids.values()) + 1))
    category_ids = {**category_ids, **dict(group_ids)}
    image_entries: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    for image_id, (file_name, (width, height), row_indices) in enumerate(images, 1):
        first_row = rows[row_indices[0]]
        source = {
            "source_file": first_row.file_name,
            "frame": first_row.frame,
            "timestamp": first_row.timestamp,
        }
        image_entries.append(
            {"id": image_id, "file_name": file_name, "width": width, "height": height}
            | {key: value for key, value in source.items() if value is not None}
        )
        for index in row_indices:
            detection = rows[index].detection
            name = group_names[groups.get(index, 0)] if detection.unknown else detection.category
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": category_ids[name],
                    "bbox": detection.bbox,
                    "area": round(detection.bbox[2] * detection.bbox[3], 2),
                    "iscrowd": 0,
                    "segmentation": [],
                    "attributes": {
                        "model_labelled": True,
                        "unknown": detection.unknown,
                        "likeliest_class": detection.category,
                        "confidence": detection.score,
                        "outlier_score": detection.outlier_score,
                    },
                }
            )
    description = f"Model-labelled by {model_name} with ffs_mmdet. No person has checked the boxes."
    content = {
        "info": {"description": description},
        "licenses": [],
        "categories": [
            {"id": category_id, "name": name, "supercategory": ""}
            for name, category_id in category_ids.items()
        ],
        "images": image_entries,
        "annotations": annotations,
    }
    path = directory / ANNOTATION_FILE
    path.parent.mkdir(parents=True, exist_ok=True)
    # ASCII escapes also cover file names that are not valid UTF-8.
    path.write_text(json.dumps(content) + "\n", encoding="ascii")
