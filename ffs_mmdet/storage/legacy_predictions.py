"""Recognizes the output of version 0.2's `predict`, which wrote no manifest, by its content."""

import io
import json
from collections.abc import Set
from functools import cache
from pathlib import Path

from PIL import Image

from ffs_mmdet.utils.outputs import has_predictions_layout

_JPEG_QUALITY, _PNG_COMPRESSION_LEVEL, _VIDEO_CODEC = 90, 1, "mpeg4"
# A video in which no frame decoded left an MP4 with headers only.
_MAX_EMPTY_VIDEO_BYTES = 1024
_JPEG_START_OF_FRAME = b"\xff\xc0"
_KEYS = frozenset(
    {"file_name", "frame", "bbox", "category_id", "category", "score", "outlier_score"}
    | {"unknown", "proposal", "timestamp"}
)


def read_legacy_file_names(file: Path) -> set[str] | None:
    """Return the `file_name` values, or None unless every line is as `predict` writes it."""
    if not has_predictions_layout(file):
        return None
    names = set()
    with file.open("rb") as stream:
        for line in stream:
            if line.rstrip() in (b"[", b"]"):
                continue
            try:
                detection = json.loads(line.rstrip(b",\r\n"))
                names.add(detection["file_name"])
            except ValueError, KeyError, TypeError:
                return None
            if not detection.keys() <= _KEYS:
                return None
    return names


def is_legacy_drawing(drawings_directory: Path, name: str, input_names: Set[str]) -> bool:
    """An input without detections is not in `input_names`, so its encoding has to tell."""
    path = drawings_directory / name
    if path.is_symlink():
        return False
    if not input_names.isdisjoint({name, name.removesuffix(".jpg"), name.removesuffix(".mp4")}):
        return True
    if path.suffix.lower() == ".mp4":
        from ffs_mmdet.datasets.video_io import read_codec_name

        content_size = path.stat().st_size
        is_empty_video = content_size < _MAX_EMPTY_VIDEO_BYTES and b"ftyp" in path.read_bytes()[:8]
        return is_empty_video or read_codec_name(path) == _VIDEO_CODEC
    try:
        with Image.open(path, formats=("JPEG", "PNG")) as image:
            return image.mode == "RGB" and _has_drawing_encoding(image, path)
    except OSError, SyntaxError, Image.DecompressionBombError:
        return False


def _has_drawing_encoding(image: Image.Image, path: Path) -> bool:
    if image.format == "JPEG":
        # The header holds the metadata and the tables, up to the image's size.
        with path.open("rb") as stream:
            return stream.read(len(_get_jpeg_header())) == _get_jpeg_header()
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=_PNG_COMPRESSION_LEVEL)
    return buffer.getvalue() == path.read_bytes()


@cache
def _get_jpeg_header() -> bytes:
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "JPEG", quality=_JPEG_QUALITY)
    return buffer.getvalue().partition(_JPEG_START_OF_FRAME)[0]
