"""The frames of an image or video file. PyAV is imported only for a video."""

from collections.abc import Iterator
from pathlib import Path

from ffs_mmdet.datasets import image_io
from ffs_mmdet.structures.frames import Frame

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv"}
    | {".mpg", ".mpeg", ".vob", ".mts", ".m2ts", ".m2t", ".ts", ".mxf", ".dv", ".ogv"}
    | {".h264", ".264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
)
SUFFIXES = image_io.SUFFIXES | VIDEO_SUFFIXES


def read_frames(path: Path) -> Iterator[Frame]:
    if path.suffix.lower() not in VIDEO_SUFFIXES:
        return image_io.read_frames(path)
    from ffs_mmdet.datasets import video_io

    return video_io.read_frames(path)
