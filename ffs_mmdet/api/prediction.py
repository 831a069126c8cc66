"""From images, directories and videos to drawings and predictions.json, in bounded memory."""

import itertools
import json
import os
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TextIO

from ffs_mmdet.api.detector import Detector
from ffs_mmdet.datasets import image_io, media
from ffs_mmdet.inference.batching import batch_by_bytes, get_image_size
from ffs_mmdet.inference.box_sources import FileBoxes
from ffs_mmdet.storage import prediction_output
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.storage.prediction_run import PredictionRun
from ffs_mmdet.structures.backend import BoxSource, Detection
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.frames import Frame
from ffs_mmdet.utils.errors import InputError, require_positive
from ffs_mmdet.utils.outputs import DRAWINGS_DIRECTORY, PREDICTIONS_FILE
from ffs_mmdet.utils.progress import track_progress
from ffs_mmdet.visualization.drawing import draw_detections
from ffs_mmdet.visualization.drawing_files import DrawingPaths, DrawingWriter

_TIMESTAMP_DECIMALS = 6


@dataclass
class Summary:
    images: int = 0  # including the frames of videos
    known: int = 0
    unknown: int = 0
    failures: list[str] = field(default_factory=list)  # one message per unreadable or damaged file


class _InputFrame(NamedTuple):
    file_name: str
    frame: Frame
    boxes: BoxPredictions | None  # those of a box file, if one replaces the detector


class _FrameResult(NamedTuple):
    file_name: str
    frame: Frame
    detections: list[Detection]


def predict(
    model: Path | str,
    inputs: Sequence[Path | str] | Path | str,
    out: Path | str,
    *,
    score: str | None = None,
    proposals: bool = True,
    drawings: bool = True,
    boxes: Path | str | None = None,
    confidence: float | None = None,
    frame_stride: int = 1,
    device: str | None = None,
    batch_size: int | None = None,
) -> Summary:
    """Write `out/predictions.json`, and the images and videos with their boxes to `out/drawn`.

    Both replace those of an earlier run once this one is complete. An unreadable file does not
    stop the others; it is listed in `failures`. If no image is readable, `out` is unchanged.

    Args:
        boxes: replaces the model's detector: a JSON file of boxes, COCO results, or a directory of
            YOLO prediction files.
        frame_stride: process every nth frame of a video, from the first.
        score, proposals, confidence, device, batch_size: as for `Detector`.
    """
    require_positive(frame_stride=frame_stride)
    output_directory = Path(out)
    inputs = [inputs] if isinstance(inputs, Path | str) else inputs
    files = _find_inputs([Path(path) for path in inputs], output_directory / DRAWINGS_DIRECTORY)
    prediction_output.find_replaceable_outputs(output_directory, drawings=drawings)
    with prediction_output.create_staging_directory(output_directory) as staging_directory:
        box_source = FileBoxes(Path(boxes), read_model(model), list(files)) if boxes else None
        detector = Detector(
            model,
            score=score,
            proposals=proposals,
            confidence=confidence,
            device=device,
            batch_size=batch_size,
            external_boxes=bool(boxes),
        )
        summary = Summary()
        frames = _read_inputs(files, frame_stride, box_source, summary)
        results = _detect_objects(detector, frames, batch_size)
        if drawings:
            paths = DrawingPaths(staging_directory / DRAWINGS_DIRECTORY, files.values())
            results = _write_drawings(results, paths, summary)
        with (
            closing(results),
            (staging_directory / PREDICTIONS_FILE).open("w", encoding="utf-8") as stream,
        ):
            _write_predictions(results, stream, summary)
        if summary.images:
            run = PredictionRun.from_inputs(model, files, detector.calibration)
            prediction_output.commit_outputs(staging_directory, output_directory, run)
    return summary


def _find_inputs(inputs: list[Path], drawings_directory: Path) -> dict[Path, str]:
    """Map each file to its path relative to the common directory of all inputs."""
    if not inputs:
        raise InputError("inputs is empty; name an image, a directory or a video")
    inputs = [_normalize_path(path) for path in inputs]
    drawings_directory = drawings_directory.resolve()
    files: list[Path] = []
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        if path.resolve().is_relative_to(drawings_directory):
            raise InputError(f"{path}: is inside the directory of drawings; choose another --out")
        input_files = image_io.find_images(path, media.SUFFIXES) if path.is_dir() else [path]
        if not input_files:
            raise InputError(f"{path}: contains no images or videos")
        files += input_files
    common_directory = os.path.commonpath(
        [path if path.is_dir() else path.parent for path in inputs]
    )
    return {file: file.relative_to(common_directory).as_posix() for file in files}


def _normalize_path(path: Path) -> Path:
    """Make the path absolute and keep its links, except where `..` follows one."""
    normalized_path = Path(os.path.normpath(path.absolute()))
    return normalized_path if normalized_path.resolve() == path.resolve() else path.resolve()


def _read_inputs(
    files: Mapping[Path, str], frame_stride: int, box_source: BoxSource | None, summary: Summary
) -> Iterator[_InputFrame]:
    for path, file_name in track_progress(files.items(), len(files), "Detecting"):
        try:
            for frame in itertools.islice(media.read_frames(path), 0, None, frame_stride):
                size = get_image_size(frame.pixels)
                boxes = box_source.get_boxes(path, size, frame.number) if box_source else None
                # The drawn video keeps its length.
                frame = frame._replace(duration=frame.duration * frame_stride)
                yield _InputFrame(file_name, frame, boxes)
        except InputError as error:
            summary.failures.append(str(error))


def _detect_objects(
    detector: Detector, frames: Iterable[_InputFrame], batch_size: int | None
) -> Generator[_FrameResult]:
    for batch in batch_by_bytes(frames, lambda item: item.frame.pixels, batch_size):
        boxes = [item.boxes for item in batch if item.boxes is not None]
        batch_detections = detector.report_boxes(
            [item.frame.pixels for item in batch], boxes or None
        )
        for (file_name, frame, _), detections in zip(batch, batch_detections, strict=True):
            yield _FrameResult(file_name, frame, detections)


def _write_drawings(
    results: Iterable[_FrameResult], paths: DrawingPaths, summary: Summary
) -> Generator[_FrameResult]:
    """Draw each result, and pass it on."""
    for file_name, file_results in itertools.groupby(results, lambda result: result.file_name):
        with DrawingWriter(paths, file_name) as writer:
            for result in file_results:
                drawing = draw_detections(result.frame.pixels, result.detections)
                writer.write_drawing(result.frame, drawing)
                yield result
        if writer.error:
            summary.failures.append(f"{file_name}: its drawing cannot be written ({writer.error})")


def _write_predictions(results: Iterable[_FrameResult], stream: TextIO, summary: Summary) -> None:
    """Write a JSON list with one detection per line."""
    stream.write("[")
    separator = "\n"
    for file_name, frame, detections in results:
        source: dict[str, str | float] = {"file_name": file_name}
        if frame.number is not None:
            source["frame"] = frame.number
        if frame.timestamp is not None:
            source["timestamp"] = round(float(frame.timestamp), _TIMESTAMP_DECIMALS)
        for detection in detections:
            stream.write(separator + json.dumps({**source, **vars(detection)}))
            separator = ",\n"
            summary.unknown += detection.unknown
            summary.known += not detection.unknown
        summary.images += 1
    stream.write("\n]\n")
    # The file replaces good predictions, so it must survive a power failure.
    stream.flush()
    os.fsync(stream.fileno())
