"""A sheet of a dataset's images with their labeled boxes."""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.utils.files import write_atomically
from ffs_mmdet.visualization.boxes import show_boxes
from ffs_mmdet.visualization.fonts import set_text_font

COLUMN_COUNT, MAX_SAMPLES = 4, 16
_CELL_INCHES = (4.0, 3.2)
_MAX_IMAGE_SIZE = (800, 800)
_MAX_CAPTIONS, _MAX_TITLE_LENGTH = 30, 44


def select_samples(
    images_by_split: Mapping[str, Sequence[ImageRecord]],
) -> list[tuple[str, ImageRecord]]:
    """Return a fixed sample that covers every split, then the rarest classes, then any images."""
    candidates = [(split, image) for split, images in images_by_split.items() for image in images]
    random.Random(0).shuffle(candidates)
    candidates.sort(key=lambda candidate: not candidate[1].annotations)
    box_counts = Counter(name for _, image in candidates for name, _, _ in image.annotations)
    first_by_split = {candidate[0]: candidate for candidate in reversed(candidates)}
    first_by_class = {
        annotation.name: candidate
        for candidate in reversed(candidates)
        for annotation in candidate[1].annotations
    }
    rarest_first = sorted(box_counts, key=box_counts.__getitem__)
    samples: dict[Path, tuple[str, ImageRecord]] = {}
    for sample in (
        *first_by_split.values(),
        *(first_by_class[n] for n in rarest_first),
        *candidates,
    ):
        if len(samples) < MAX_SAMPLES:
            samples.setdefault(sample[1].path, sample)
    split_order = list(images_by_split)
    return sorted(samples.values(), key=lambda sample: split_order.index(sample[0]))


def draw_sample_sheet(
    images_by_split: Mapping[str, Sequence[ImageRecord]], output_file: Path
) -> None:
    samples = select_samples(images_by_split)
    row_count = max(1, math.ceil(len(samples) / COLUMN_COUNT))
    figure_size = (_CELL_INCHES[0] * COLUMN_COUNT, _CELL_INCHES[1] * row_count)
    figure = Figure(figure_size, layout="constrained")
    for position, (split, image) in enumerate(samples, 1):
        axis = figure.add_subplot(row_count, COLUMN_COUNT, position)
        thumbnail = Image.fromarray(read_rgb(image.path, image.size))
        original_size = thumbnail.size
        thumbnail.thumbnail(_MAX_IMAGE_SIZE)
        boxes = image.boxes * np.tile(np.divide(thumbnail.size, original_size), 2)
        captions = _select_captions([annotation.name for annotation in image.annotations])
        show_boxes(axis, np.asarray(thumbnail), boxes, captions, np.zeros(len(boxes), bool))
        title = f"{split}: {image.path.name}"
        title = title if len(title) <= _MAX_TITLE_LENGTH else f"{title[:_MAX_TITLE_LENGTH]}…"
        set_text_font(axis.set_title(title, fontsize=9, parse_math=False))
    with write_atomically(output_file, keep_suffix=True) as temporary_path:
        figure.savefig(temporary_path, dpi=110, pil_kwargs={"quality": 90})


def _select_captions(names: Sequence[str]) -> Sequence[str]:
    """In a crowded image, caption only the first box of each class."""
    if len(names) <= _MAX_CAPTIONS:
        return names
    return [name if names.index(name) == index else "" for index, name in enumerate(names)]
