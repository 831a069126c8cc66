"""Reads the predictions.json of an output directory."""

import json
import math
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from ffs_mmdet.structures.backend import Detection
from ffs_mmdet.utils.errors import InputError


class PredictionRow(NamedTuple):
    file_name: str
    frame: int | None
    timestamp: float | None
    detection: Detection

    @property
    def box(self) -> np.ndarray:
        """Left, top, right and bottom."""
        left, top, width, height = self.detection.bbox
        return np.array([left, top, left + width, top + height])


def read_prediction_rows(path: Path) -> list[PredictionRow]:
    if not path.is_file():
        raise InputError(f"{path}: no such file; name the --out directory of `ffs predict`")
    rows = []
    try:
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, list):
            raise TypeError("expected a list of boxes")
        for entry in entries:
            detection = Detection(
                bbox=tuple(map(float, entry["bbox"])),
                category_id=int(entry["category_id"]),
                category=str(entry["category"]),
                score=float(entry["score"]),
                outlier_score=float(entry["outlier_score"]),
                unknown=bool(entry["unknown"]),
                proposal=bool(entry.get("proposal")),
            )
            frame = int(entry["frame"]) if "frame" in entry else None
            timestamp = float(entry["timestamp"]) if "timestamp" in entry else None
            rows.append(PredictionRow(entry["file_name"], frame, timestamp, detection))
            _validate_row(rows[-1])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: is not an output of predict ({error!r})") from error
    return rows


def _validate_row(row: PredictionRow) -> None:
    path, detection = PurePath(row.file_name), row.detection
    if path.anchor or ".." in path.parts:
        raise ValueError(f"file_name must stay inside the input directory, got {row.file_name!r}")
    if len(detection.bbox) != 4 or min(detection.bbox[2:]) < 0:
        raise ValueError(f"bbox must be left, top, width and height, got {detection.bbox}")
    numbers = (*detection.bbox, detection.score, detection.outlier_score, row.timestamp or 0)
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"a box of {row.file_name} has a value that is not finite")
