"""The numbers by which another detector names the classes of a model's dataset."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.datasets import Dataset
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_json

NUMBERING_FILE = "class_numbering.json"


class ClassNumbering(NamedTuple):
    """It includes the classes that the model lacks, because they are held out or never occur."""

    names_by_id: Mapping[int, str]  # by COCO's `category_id`
    names_by_index: Sequence[str]  # by YOLO's class index

    @staticmethod
    def from_datasets(datasets: Sequence[Dataset]) -> ClassNumbering:
        """Use the ids that the datasets state, and number any other class after the highest."""
        names_by_id: dict[int, str] = {}
        for dataset in datasets:
            for name in dataset.classes:
                number = dataset.category_ids.get(name)
                if name in names_by_id.values():
                    continue
                if not isinstance(number, int) or number in names_by_id:
                    number = max(names_by_id, default=0) + 1
                names_by_id[number] = name
        images = (image for dataset in datasets for image in dataset.images)
        used_names = {annotation.name for image in images for annotation in image.annotations}
        # Roboflow's COCO export has an unused parent category 0, which its YOLO export lacks.
        names_by_index = [
            name for number, name in sorted(names_by_id.items()) if number or name in used_names
        ]
        return ClassNumbering(names_by_id, names_by_index)


def write_class_numbering(numbering: ClassNumbering, directory: Path) -> None:
    write_json(directory / NUMBERING_FILE, numbering._asdict())


def read_class_numbering(model: ModelDirectory) -> ClassNumbering:
    """A model that `fit` did not write numbers only its own classes."""
    if NUMBERING_FILE not in model.backend_files:
        names_by_id = dict(zip(model.category_ids, model.classes, strict=True))
        return ClassNumbering(names_by_id, model.classes)
    path = model.path / NUMBERING_FILE
    try:
        content = json.loads(path.read_bytes())
        return ClassNumbering(
            {int(number): str(name) for number, name in content["names_by_id"].items()},
            list(map(str, content["names_by_index"])),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged ({error!r})") from error
