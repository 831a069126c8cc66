"""What `predict` records about a run in its manifest, so that `review` needs no arguments."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ffs_mmdet.evaluation.calibration import Calibration
from ffs_mmdet.storage.relative_paths import make_paths_absolute, make_paths_relative
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.outputs import MANIFEST_FILE

RUN_KEY = "run"


@dataclass(frozen=True)
class PredictionRun:
    model: Path
    input_directory: Path  # each `file_name` is relative to it
    input_sizes: Mapping[str, int]  # in bytes, by `file_name`
    score: str
    threshold: float

    @classmethod
    def from_inputs(
        cls, model: Path | str, file_names: Mapping[Path, str], calibration: Calibration
    ) -> Self:
        """`file_names` maps the absolute path of each input to its `file_name`."""
        first_path, first_name = next(iter(file_names.items()))
        return cls(
            Path(model).resolve(),
            first_path.parents[first_name.count("/")].resolve(),
            {name: path.stat().st_size for path, name in file_names.items() if path.is_file()},
            calibration.score,
            calibration.threshold,
        )

    def to_dict(self, output_directory: Path) -> dict[str, object]:
        paths = {"model": str(self.model), "input_directory": str(self.input_directory)}
        # On Windows, no relative path leads to another drive.
        with suppress(ValueError):
            paths = make_paths_relative(paths, output_directory)
        return {**vars(self), **paths}


def read_prediction_run(output_directory: Path) -> PredictionRun | None:
    """Return None for the output of version 0.2, which has no such record."""
    path = output_directory / MANIFEST_FILE
    if not path.is_file():
        return None
    try:
        if (run := json.loads(path.read_bytes()).get(RUN_KEY)) is None:
            return None
        return PredictionRun(
            Path(make_paths_absolute(run["model"], output_directory)),
            Path(make_paths_absolute(run["input_directory"], output_directory)),
            dict(run["input_sizes"]),
            str(run["score"]),
            float(run["threshold"]),
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: damaged ({error!r}); remove it") from error
