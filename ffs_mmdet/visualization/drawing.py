"""Detections drawn onto an image at its native resolution."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from ffs_mmdet.structures.backend import Detection
from ffs_mmdet.visualization.fonts import render_text_mask

# Unknown objects are green, as in the paper.
KNOWN_COLOR, UNKNOWN_COLOR = "#1f5fd0", "#0a8f3c"
_FONT_SIZE_PER_IMAGE_SIZE = 1 / 45
# In pixels. Ideographs and stacked marks need more than Latin letters.
_MIN_FONT_SIZE, _MIN_NON_ASCII_FONT_SIZE = 9, 14
_CAPTION_PADDING = 1


def draw_detections(rgb: np.ndarray, detections: Iterable[Detection]) -> Image.Image:
    """Return a copy of the image with boxes and captions, the most confident on top."""
    image = Image.fromarray(rgb).copy()
    canvas = ImageDraw.Draw(image)
    image_size = math.sqrt(image.width * image.height)
    font_size = max(_MIN_FONT_SIZE, round(image_size * _FONT_SIZE_PER_IMAGE_SIZE))
    line_width = round(font_size / 5)
    captions = []
    for detection in sorted(detections, key=lambda detection: detection.score):
        left, top, width, height = detection.bbox
        color = UNKNOWN_COLOR if detection.unknown else KNOWN_COLOR
        mask = _render_caption(format_caption(detection), font_size)
        if mask.width > image.width:
            mask = _render_caption(format_caption(detection, compact=True), font_size)
        canvas.rectangle((left, top, left + width, top + height), outline=color, width=line_width)
        captions.append((mask, (round(left), round(top)), color))
    # After all outlines, so that none crosses a caption.
    for mask, box_corner, color in captions:
        _draw_caption(image, mask, box_corner, color)
    return image


def format_caption(detection: Detection, *, compact: bool = False) -> str:
    """A known box shows its confidence; an unknown one, its outlier score and nearest class."""
    if not detection.unknown:
        return f"{detection.category} {detection.score:.2f}"
    if compact:
        return f"? {detection.outlier_score:.3g} {detection.category}"
    return f"unknown {detection.outlier_score:.3g}, near {detection.category}"


def _render_caption(caption: str, font_size: int) -> Image.Image:
    if not caption.isascii():
        font_size = max(font_size, _MIN_NON_ASCII_FONT_SIZE)
    return render_text_mask(caption, font_size)


def _draw_caption(
    image: Image.Image, mask: Image.Image, box_corner: tuple[int, int], color: str
) -> None:
    """Draw the caption above the top left corner of its box, shifted to stay inside the image."""
    width, height = (side + 2 * _CAPTION_PADDING for side in mask.size)
    left = max(0, min(box_corner[0], image.width - width))
    top = max(0, box_corner[1] - height)
    image.paste(color, (left, top, left + width, top + height))
    image.paste("white", (left + _CAPTION_PADDING, top + _CAPTION_PADDING), mask)
