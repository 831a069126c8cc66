"""The worst mistakes of each kind on a mixed set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.evaluation.matching import NO_MATCH, match_boxes
from ffs_mmdet.evaluation.open_set import OpenSetMatches
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, Boxes
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.utils.files import write_atomically
from ffs_mmdet.visualization.boxes import (
    GROUND_TRUTH_COLOR,
    GROUND_TRUTH_LINE_STYLE,
    outline_box,
    show_boxes,
)
from ffs_mmdet.visualization.drawing import KNOWN_COLOR, UNKNOWN_COLOR
from ffs_mmdet.visualization.fonts import set_figure_fonts

COLUMN_COUNT = 6
_MAX_FILE_NAME_LENGTH = 30


class Mistake(NamedTuple):
    image_index: int
    boxes: np.ndarray  # (1, 4): the reported box; (0, 4) for a missed object
    ground_truth_boxes: np.ndarray  # (1, 4): the object's label; (0, 4) for a box on no object
    caption: str
    unknown: bool


def select_worst_mistakes(
    matches: OpenSetMatches, classes: Sequence[str]
) -> dict[str, list[Mistake]]:
    """For each kind of mistake, the worst box of each of the worst images."""
    boxes, objects, unknown = matches.boxes, matches.ground_truth, matches.boxes.unknown
    matched_object = match_boxes(
        replace(boxes, label=np.zeros_like(boxes.label)),
        replace(objects, label=np.zeros_like(objects.label)),
    )
    accepted_unknown = matches.on_unknown_object & ~unknown
    object_index = np.where(accepted_unknown, matches.matched_unknown_object, matched_object)
    reported_names = np.where(unknown, "unknown", np.array(classes, object)[boxes.label])
    captions = reported_names + " (label: " + np.append(objects.name, "-")[object_index] + ")"
    no_boxes = np.zeros((0, 4))

    def select_boxes(mask: np.ndarray, severity: np.ndarray) -> list[Mistake]:
        return [
            Mistake(
                boxes.image_index[row],
                boxes.box[[row]],
                no_boxes if object_index[row] == NO_MATCH else objects.box[[object_index[row]]],
                captions[row],
                unknown[row],
            )
            for row in _select_worst_rows(boxes, mask, severity)
        ]

    has_box = np.isin(np.arange(len(objects)), matched_object)
    missed = matches.select_objects(UNKNOWN_LABEL) & ~has_box
    areas = (objects.box[:, 2:] - objects.box[:, :2]).prod(axis=1)
    rejected_known = matches.correct_before_rejection & unknown
    on_background = unknown & ~matches.duplicate & (matched_object == NO_MATCH)
    return {
        "unknown object,\ncalled known": select_boxes(accepted_unknown, -boxes.outlier_score),
        "known object,\ncalled unknown": select_boxes(rejected_known, boxes.outlier_score),
        "no labeled object,\ncalled unknown": select_boxes(on_background, boxes.outlier_score),
        "unknown object\nwithout a box": [
            Mistake(objects.image_index[row], no_boxes, objects.box[[row]], objects.name[row], True)
            for row in _select_worst_rows(objects, missed, areas)
        ],
    }


def _select_worst_rows(boxes: Boxes, mask: np.ndarray, severity: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(mask)[np.argsort(-severity[mask], kind="stable")]
    _, first_per_image = np.unique(boxes.image_index[rows], return_index=True)
    return rows[np.sort(first_per_image)[:COLUMN_COUNT]]


def draw_gallery(
    matches: OpenSetMatches,
    images: Sequence[ImageRecord],
    classes: Sequence[str],
    title: str,
    output_file: Path,
) -> None:
    mistakes_by_kind = select_worst_mistakes(matches, classes)
    figure = Figure((2.2 * COLUMN_COUNT, 2.1 * len(mistakes_by_kind)), layout="constrained")
    grid = figure.subplots(len(mistakes_by_kind), COLUMN_COUNT)
    for axes, (kind, mistakes) in zip(grid, mistakes_by_kind.items(), strict=True):
        axes[0].set_ylabel(kind)
        for axis in axes:
            axis.set(xticks=[], yticks=[], frame_on=False)
        for axis, mistake in zip(axes, mistakes, strict=False):
            _show_mistake(axis, mistake, images[mistake.image_index])
    handles = [
        Line2D([], [], color=KNOWN_COLOR, label="reported as known"),
        Line2D([], [], color=UNKNOWN_COLOR, label="reported as unknown"),
        Line2D([], [], color=GROUND_TRUTH_COLOR, ls=GROUND_TRUTH_LINE_STYLE, label="ground truth"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.suptitle(title, parse_math=False)
    set_figure_fonts(figure)
    with write_atomically(output_file, keep_suffix=True) as temporary_path:
        figure.savefig(temporary_path, dpi=90, metadata={"Software": None})


def _show_mistake(axis: Axes, mistake: Mistake, image: ImageRecord) -> None:
    box_count = len(mistake.boxes)
    pixels = read_rgb(image.path, image.size)
    show_boxes(axis, pixels, mistake.boxes, [""] * box_count, np.full(box_count, mistake.unknown))
    for box in mistake.ground_truth_boxes:
        outline_box(axis, box, GROUND_TRUTH_COLOR, GROUND_TRUTH_LINE_STYLE)
    name, half_length = image.path.name, _MAX_FILE_NAME_LENGTH // 2
    if len(name) > _MAX_FILE_NAME_LENGTH:
        name = f"{name[:half_length]}…{name[-half_length:]}"
    axis.set_title(name, fontsize="x-small", pad=3, parse_math=False)
    axis.set_xlabel(mistake.caption, fontsize="small", parse_math=False)
