"""Drawings as files, named after their inputs."""

import errno
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ffs_mmdet.structures.frames import Frame

if TYPE_CHECKING:
    from ffs_mmdet.datasets.video_io import VideoWriter

_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_MAX_JPEG_SIZE = 65_500
_JPEG_QUALITY, _PNG_COMPRESSION_LEVEL = 90, 1
# These errors would recur for every other drawing.
_STORAGE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EROFS)


class DrawingPaths:
    """`a.tif` is drawn to `a.tif.jpg`, so that it does not collide with `a.jpg`."""

    def __init__(self, directory: Path, input_names: Iterable[str]) -> None:
        self._directory = directory
        paths = map(PurePosixPath, input_names)
        self._used_names = {str(entry) for path in paths for entry in (path, *path.parents)}

    def assign_path(self, input_name: str, frame: Frame) -> Path:
        """Return the path of the video, the TIFF page or the image that holds `frame`."""
        name = input_name
        suffixes: tuple[str, ...] = _IMAGE_SUFFIXES
        if frame.timestamp is not None:
            suffixes = (".mp4",)
        elif max(frame.pixels.shape) > _MAX_JPEG_SIZE:
            suffixes = (".png",)
        if frame.timestamp is None and frame.number is not None:
            name = f"{input_name}/{frame.number:04}{suffixes[0]}"
        elif not name.lower().endswith(suffixes):
            name += suffixes[0]
            while name in self._used_names:
                name += suffixes[0]
            self._used_names.add(name)
        return self._directory / name


class DrawingWriter(ExitStack):
    """Writes the drawings of one input. After a failure, it sets `error` and skips the rest."""

    def __init__(self, paths: DrawingPaths, input_name: str) -> None:
        super().__init__()
        self._paths, self._input_name = paths, input_name
        self._video_writer: VideoWriter | None = None
        self.error: str | None = None

    def write_drawing(self, frame: Frame, drawing: Image.Image) -> None:
        if self.error:
            return
        try:
            if frame.timestamp is None:
                path = self._prepare_path(frame)
                drawing.save(path, quality=_JPEG_QUALITY, compress_level=_PNG_COMPRESSION_LEVEL)
            else:
                self._append_frame(frame._replace(pixels=np.asarray(drawing)))
        except OSError as error:
            if error.errno in _STORAGE_ERRORS:
                raise
            self.error = error.strerror or str(error)

    def _append_frame(self, frame: Frame) -> None:
        if self._video_writer is None:
            from ffs_mmdet.datasets.video_io import VideoWriter

            self._video_writer = self.enter_context(VideoWriter(self._prepare_path(frame)))
        self._video_writer.write_frame(frame)

    def _prepare_path(self, frame: Frame) -> Path:
        path = self._paths.assign_path(self._input_name, frame)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path
