"""The verifier's FPR95 on the true boxes of held-out classes: `python -m benchmarks.near_misses`.

Each row compares the general settings with those that the verifier selects from the known classes.
"""

import argparse
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tabulate import tabulate

from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.datasets.splits import is_tuning_image, read_outlier_set
from ffs_mmdet.evaluation.ood_metrics import compute_ood_metrics
from ffs_mmdet.scores.crop_encoder import CropEncoder
from ffs_mmdet.scores.encoder_files import fetch_encoder
from ffs_mmdet.scores.verifier import CANDIDATES, Verifier, fit_state, select_candidate
from ffs_mmdet.structures.datasets import ImageRecord

CHESS_KINDS = ("knight", "rook", "bishop", "pawn", "king", "queen")
VOC_NEAR_MISSES = ("cat", "cow", "bus", "motorbike", "sofa")
_COCO_CROP_COUNT = 450
# The chess set has a single box of a bishop without a color.
_IGNORED_CLASS = "bishop"


class Crops(NamedTuple):
    embeddings: np.ndarray
    class_names: np.ndarray

    def select_rows(self, mask: np.ndarray) -> Crops:
        return Crops(self.embeddings[mask], self.class_names[mask])


class Row(NamedTuple):
    outliers: str
    general_fpr95: float
    selected_fpr95: float
    selected_settings: str


def read_images(directory: Path, *splits: str) -> list[ImageRecord]:
    sources = (locate_source(f"{directory}:{split}") for split in splits)
    return [image for source in sources for image in source.read().images]


def sample_crops(
    encoder: CropEncoder, images: Sequence[ImageRecord], per_class: int, total: int | None = None
) -> Crops:
    """Embed a seeded sample of at most `per_class` objects per class, and `total` in all."""
    objects = [
        (image, annotation)
        for image in sorted(images, key=lambda image: image.path)
        for annotation in image.annotations
        if not annotation.crowd and annotation.name != _IGNORED_CLASS
    ]
    random.Random(0).shuffle(objects)
    counts, sample = Counter[str](), []
    for image, annotation in objects:
        counts[annotation.name] += 1
        if counts[annotation.name] <= per_class:
            sample.append((image, annotation))
    sample = sorted(sample[:total], key=lambda pair: pair[0].path)
    embeddings = encoder.embed_boxes(
        (read_rgb(image.path, image.size) for image, _ in sample),
        (np.array([annotation.box], np.float32) for _, annotation in sample),
    )
    return Crops(embeddings, np.array([annotation.name for _, annotation in sample]))


def compare_settings(name: str, training: Crops, inliers: Crops, outliers: Crops) -> Row:
    def measure_fpr95(candidate: str) -> float:
        verifier = Verifier(fit_state(*training, CANDIDATES[candidate]))
        scores = (verifier({"embeddings": crops.embeddings}) for crops in (inliers, outliers))
        return 100 * compute_ood_metrics(*scores)["fpr95"]

    selected = select_candidate(*training)
    return Row(name, measure_fpr95("general"), measure_fpr95(selected), selected)


def hold_out_classes(training: Crops, test: Crops, class_names: Sequence[str]) -> Row:
    is_outlier = np.isin(test.class_names, class_names)
    return compare_settings(
        ", ".join(class_names),
        training.select_rows(~np.isin(training.class_names, class_names)),
        test.select_rows(~is_outlier),
        test.select_rows(is_outlier),
    )


def measure_chess(encoder: CropEncoder, data_root: Path) -> Iterator[Row]:
    directory = data_root / "exports/chess"
    training = sample_crops(encoder, read_images(directory, "train"), per_class=50)
    test = sample_crops(encoder, read_images(directory, "valid", "test"), per_class=30)
    for kind in CHESS_KINDS:
        yield hold_out_classes(training, test, [f"black-{kind}", f"white-{kind}"])


def measure_blood_cells(encoder: CropEncoder, data_root: Path) -> Iterator[Row]:
    directory = data_root / "exports/blood_cells"
    training = sample_crops(encoder, read_images(directory, "train"), per_class=60)
    test = sample_crops(encoder, read_images(directory, "test"), per_class=40)
    for class_name in np.unique(training.class_names):
        yield hold_out_classes(training, test, [class_name])


def measure_voc(encoder: CropEncoder, data_root: Path) -> Iterator[Row]:
    directory = data_root / "VOCdevkit/VOC2007"
    training = sample_crops(encoder, read_images(directory, "train"), per_class=70)
    images = [
        image for image in read_images(directory, "val") if not is_tuning_image(image.path.name)
    ]
    test = sample_crops(encoder, images, per_class=25)
    for class_name in VOC_NEAR_MISSES:
        yield hold_out_classes(training, test, [class_name])
    # The list of outlier images has no boxes, so they are read from the full split.
    voc_classes = np.unique(training.class_names).tolist()
    outlier_set = read_outlier_set(f"{data_root}/coco:val2017", voc_classes)
    file_names = {image.path.name for image in outlier_set.images}
    coco_images = read_images(data_root / "coco", "val2017")
    images = [image for image in coco_images if image.path.name in file_names]
    outliers = sample_crops(encoder, images, _COCO_CROP_COUNT, _COCO_CROP_COUNT)
    yield compare_settings("COCO", training, test, outliers)


EXPERIMENTS = {"chess": measure_chess, "blood_cells": measure_blood_cells, "voc": measure_voc}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data_root", type=Path, help="holds exports/chess, exports/blood_cells, VOCdevkit and coco"
    )
    parser.add_argument("--datasets", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    arguments = parser.parse_args()
    encoder = CropEncoder(fetch_encoder())
    for name in arguments.datasets:
        rows = list(EXPERIMENTS[name](encoder, arguments.data_root.resolve()))
        print(name, tabulate(rows, Row._fields, "github", floatfmt=".1f"), sep="\n", end="\n\n")


if __name__ == "__main__":
    main()
