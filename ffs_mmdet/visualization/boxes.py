"""Boxes on a Matplotlib axis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from ffs_mmdet.visualization.drawing import KNOWN_COLOR, UNKNOWN_COLOR
from ffs_mmdet.visualization.fonts import set_text_font

# Orange and dashed, so that it differs from both colors of predictions with any color vision.
GROUND_TRUTH_COLOR, GROUND_TRUTH_LINE_STYLE = "#ff8c00", "--"


def outline_box(axis: Axes, box: np.ndarray, color: str, line_style: str = "-") -> None:
    left, top, right, bottom = box
    size = (right - left, bottom - top)
    axis.add_patch(Rectangle((left, top), *size, fill=False, ec=color, lw=2, ls=line_style))


def show_boxes(
    axis: Axes, rgb: np.ndarray, boxes: np.ndarray, captions: Sequence[str], unknown: np.ndarray
) -> None:
    """Show an image with (N, 4) corner boxes. An empty caption is not drawn."""
    height, width = rgb.shape[:2]
    axis.imshow(rgb, extent=(0, width, height, 0))
    axis.set(xticks=[], yticks=[])
    for box, caption, is_unknown in zip(boxes, captions, unknown, strict=True):
        left, top = box[:2]
        color = UNKNOWN_COLOR if is_unknown else KNOWN_COLOR
        outline_box(axis, box, color)
        text = axis.text(
            left,
            top,
            caption,
            color="white",
            fontsize=8,
            va="top",
            visible=bool(caption),
            clip_on=True,
            parse_math=False,
            bbox={"facecolor": color, "pad": 1, "linewidth": 0},
        )
        set_text_font(text)
