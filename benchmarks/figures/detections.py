"""Figures 4, 7 and 8: each method's boxes on the same outlier images."""

import random
from collections.abc import Sequence

from matplotlib.axes import Axes

from benchmarks.figures.canvas import (
    create_figure,
    draw_placeholder,
    list_first_seed_results,
    save_figure,
)
from benchmarks.profile import Profile
from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.result import NOT_RUN, RunResult
from benchmarks.tables.measurements import Failure, drop_failures, evaluate_run
from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.evaluation.box_scores import read_scored_boxes
from ffs_mmdet.evaluation.postprocessing import flag_unknown
from ffs_mmdet.structures.boxes import FlaggedBoxes
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.visualization.boxes import show_boxes

COLUMN_COUNT = 6


def draw_detections(profile: Profile, target: str) -> None:
    results = list_first_seed_results(profile, target, with_user_runs=True)
    has_detections = any(not result.error for result in results)
    datasets = read_planned_sets(results[0].plan["test"]).outliers if has_detections else ()
    row_count = len(datasets) * len(results)
    figure, axes = create_figure(row_count, COLUMN_COUNT if datasets else 1, (2.2, 1.9))
    if not datasets:
        draw_placeholder(axes[0, 0], (results[0].error if results else None) or NOT_RUN)
    file_names = {}
    for set_index, dataset in enumerate(datasets):
        predictions = [_read_flagged_boxes(result, set_index) for result in results]
        image_indices = _sample_common_images(drop_failures(predictions))
        file_names[dataset.name] = [dataset.images[index].path.name for index in image_indices]
        rows = axes[set_index * len(results) :]
        for row, result, boxes in zip(rows, results, predictions, strict=False):
            row[0].set_ylabel(f"{result.run.label}\n{dataset.name}", parse_math=False)
            for column, axis in enumerate(row):
                if isinstance(boxes, Failure):
                    draw_placeholder(axis, boxes.error)
                elif column >= len(image_indices):
                    draw_placeholder(axis, "no boxes")
                else:
                    index, classes = image_indices[column], result.plan["test"]["classes"]
                    image_boxes = boxes[boxes.image_index == index]
                    _draw_image(axis, dataset.images[index], image_boxes, classes)
    figure.supxlabel(
        "Green: flagged as unknown. Blue: mistaken for a known class.\n"
        "A random sample of the images on which every method has a box.",
        fontsize="small",
    )
    save_figure(profile, target, figure, "boxes on outlier images", file_names)


def _read_flagged_boxes(result: RunResult, set_index: int) -> FlaggedBoxes | Failure:
    """Return the boxes above the run's confidence threshold, flagged at its score threshold xi."""
    metrics = evaluate_run(result, set_index)
    if isinstance(metrics, Failure):
        return metrics
    boxes = read_scored_boxes(result.detections.outliers[set_index])
    return flag_unknown(boxes[boxes.confidence >= metrics["confidence_cut"]], metrics["xi"])


def _sample_common_images(predictions: Sequence[FlaggedBoxes]) -> list[int]:
    index_sets = [set(boxes.image_index.tolist()) for boxes in predictions]
    common = sorted(set.intersection(*index_sets)) if predictions else []
    return sorted(random.Random(0).sample(common, min(COLUMN_COUNT, len(common))))


def _draw_image(
    axis: Axes, image: ImageRecord, boxes: FlaggedBoxes, classes: Sequence[str]
) -> None:
    boxes = boxes[::-1]  # the most confident box is drawn on top
    captions = [
        "unknown" if unknown else f"{classes[label]} {confidence:.0%}"
        for unknown, label, confidence in zip(
            boxes.unknown, boxes.label, boxes.confidence, strict=True
        )
    ]
    show_boxes(axis, read_rgb(image.path, image.size), boxes.box, captions, boxes.unknown)
