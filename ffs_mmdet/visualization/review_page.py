"""The review page: one HTML file with its thumbnails inside, and no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image, ImageDraw

from ffs_mmdet.storage.prediction_rows import PredictionRow
from ffs_mmdet.visualization.drawing import KNOWN_COLOR, UNKNOWN_COLOR

# The longer side of a thumbnail, in pixels.
_UNKNOWN_SIZE, _TRAINING_SIZE = 192, 64
_CONTEXT_SCALE, _MIN_WINDOW_SIZE, _MAX_ASPECT_RATIO = 1.25, 8, 2
_JPEG_QUALITY = 75


class Neighbor(NamedTuple):
    bank_row: int
    class_name: str
    similarity: float


class ReviewItem(NamedTuple):
    row: PredictionRow
    thumbnail: str
    neighbors: Sequence[Neighbor]


class ReviewGroup(NamedTuple):
    name: str  # its category in the pre-labels
    items: Sequence[ReviewItem]
    is_cluster: bool  # false for the items that are similar to no other


@dataclass(frozen=True, kw_only=True)
class ReviewPage:
    model_name: str
    score: str | None
    threshold: float | None
    known_count: int
    unknown_count: int
    groups: Sequence[ReviewGroup]
    training_thumbnails: Mapping[int, str]  # by bank row
    notes: Sequence[str]


def encode_thumbnail(pixels: np.ndarray, box: np.ndarray, *, unknown: bool) -> str:
    """Return the outlined box with some context, as a JPEG in base64."""
    image_size = np.array(pixels.shape[1::-1])
    extent = np.maximum(_CONTEXT_SCALE * (box[2:] - box[:2]), _MIN_WINDOW_SIZE)
    extent = np.maximum(extent, extent.max() / _MAX_ASPECT_RATIO)
    center = np.clip((box[:2] + box[2:]) / 2, 0, image_size)
    left, top = np.maximum(np.floor(center - extent / 2), 0).astype(int)
    right, bottom = np.minimum(np.ceil(center + extent / 2), image_size).astype(int)
    crop = Image.fromarray(pixels[top:bottom, left:right])
    scale = (_UNKNOWN_SIZE if unknown else _TRAINING_SIZE) / max(crop.size)
    width, height = (max(1, round(side * scale)) for side in crop.size)
    thumbnail = crop.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)
    ImageDraw.Draw(thumbnail).rectangle(
        ((box - (left, top, left, top)) * scale).tolist(),
        outline=UNKNOWN_COLOR if unknown else KNOWN_COLOR,
        width=2 if unknown else 1,
    )
    buffer = io.BytesIO()
    thumbnail.save(buffer, "JPEG", quality=_JPEG_QUALITY, optimize=True)
    return base64.b64encode(buffer.getvalue()).decode("ascii")


def write_review_page(page: ReviewPage, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ffs_mmdet.visualization", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = environment.get_template("review.html.jinja").render(vars(page))
    # A file name can have bytes that are not valid UTF-8.
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
