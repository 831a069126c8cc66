"""Fitted scores and calibrations that a command needed but may not store in the model directory."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from ffs_mmdet.evaluation.calibration import Calibration
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import get_cache_directory, write_json


def get_cache_file(name: str, inputs: Iterable[object], suffix: str) -> Path:
    """Return the path of the entry that was computed from `inputs`, whether or not it exists."""
    key = hashlib.sha256(repr(list(inputs)).encode()).hexdigest()[:32]
    return get_cache_directory() / "scores" / f"{name}-{key}{suffix}"


def read_cached_calibration(path: Path) -> Calibration:
    try:
        return Calibration(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged; remove it to calibrate again") from error


def write_cached_calibration(path: Path, calibration: Calibration) -> None:
    write_json(path, calibration.to_dict())
