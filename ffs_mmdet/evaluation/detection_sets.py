"""One model's detections files on the sets of an evaluation."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

from ffs_mmdet.evaluation.detections import Detections, Metadata, write_detections
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets, Role


def get_file_name(dataset: Dataset) -> str:
    if dataset.role is Role.INLIERS:
        return "inliers.arrow"
    return f"{'mixed' if dataset.role is Role.MIXED else 'outliers'}-{dataset.name}.arrow"


def write_detection_sets(
    directory: Path,
    datasets: EvaluationSets[Dataset],
    predictions: Iterable[BoxPredictions],
    *,
    classes: Sequence[str],
    model: str,
    score: str,
) -> EvaluationSets[Detections]:
    """Write one file per dataset. `predictions` has one record per image, set after set."""
    remaining = iter(predictions)

    def write_set(dataset: Dataset) -> Detections:
        metadata = Metadata.from_dataset(dataset, classes=classes, model=model, score=score)
        rows = zip(dataset.images, itertools.islice(remaining, len(dataset.images)), strict=True)
        return write_detections(directory / get_file_name(dataset), metadata, rows)

    files = datasets.map(write_set)
    # Exhausting a generator closes its progress bar and its threads.
    if next(remaining, None) is not None:
        raise ValueError("predictions has more records than the datasets have images")
    return files
