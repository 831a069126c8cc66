"""What `review` reads: the run's model and threshold, and the frames that have unknown boxes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ffs_mmdet.datasets import media
from ffs_mmdet.storage.model_directory import ModelDirectory, read_model
from ffs_mmdet.storage.prediction_rows import PredictionRow, read_prediction_rows
from ffs_mmdet.storage.prediction_run import read_prediction_run
from ffs_mmdet.structures.frames import Frame
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.outputs import PREDICTIONS_FILE
from ffs_mmdet.utils.progress import track_progress


@dataclass(frozen=True)
class ReviewInputs:
    rows: Sequence[PredictionRow]
    model: ModelDirectory
    input_directory: Path
    input_sizes: Mapping[str, int]  # empty if the run is not recorded
    score: str | None
    threshold: float | None
    is_recorded: bool


class FrameBoxes(NamedTuple):
    file_name: str
    frame: Frame
    row_indices: list[int]  # of all its boxes, known ones too


def read_review_inputs(
    output_directory: Path, model_path: Path | str | None, images: Path | str | None
) -> ReviewInputs:
    """`model_path` and `images` take precedence over the run's record."""
    rows = read_prediction_rows(output_directory / PREDICTIONS_FILE)
    if run := read_prediction_run(output_directory):
        model_path, images = model_path or run.model, images or run.input_directory
    if not (model_path and images):
        options = {"--model MODEL": model_path, "--images DIRECTORY": images}
        missing = " and ".join(option for option, value in options.items() if not value)
        raise InputError(f"{output_directory}: does not record its model and inputs; add {missing}")
    for path, option in ((model_path, "--model"), (images, "--images")):
        if not Path(path).exists():
            raise InputError(f"{path}: no such directory; give its present path with {option}")
    model = read_model(model_path)
    if other_classes := {row.detection.category for row in rows} - set(model.classes):
        raise InputError(
            f"{model.path}: has no class {min(other_classes)!r}, so the predictions are another "
            "model's; name that with --model"
        )
    input_directory = Path(images).parent if Path(images).is_file() else Path(images)
    if run:
        return ReviewInputs(
            rows, model, input_directory, run.input_sizes, run.score, run.threshold, True
        )
    score, threshold = _infer_threshold(model, rows)
    return ReviewInputs(rows, model, input_directory, {}, score, threshold, False)


def _infer_threshold(
    model: ModelDirectory, rows: Sequence[PredictionRow]
) -> tuple[str, float] | tuple[None, None]:
    """Return the score and threshold of the only calibration that reproduces all flags."""
    matches = [
        (calibration.score, calibration.threshold)
        for calibration in model.calibrations.values()
        if all(
            row.detection.unknown == (row.detection.outlier_score > calibration.threshold)
            for row in rows
        )
    ]
    return matches[0] if len(matches) == 1 else (None, None)


def select_unknown_rows(rows: Sequence[PredictionRow], limit: int) -> list[int]:
    """Return the indices of at most `limit` unknown rows, highest outlier score first.

    Files take turns, as do the seconds of a video, so that one object's frames do not fill `limit`.
    """
    ranked = [index for index, row in enumerate(rows) if row.detection.unknown]
    ranked.sort(key=lambda index: -rows[index].detection.outlier_score)

    def get_second(index: int) -> tuple[str, int | None]:
        row = rows[index]
        return row.file_name, row.frame if row.timestamp is None else int(row.timestamp)

    interleaved = _interleave_by_key(ranked, get_second)
    selected = set(_interleave_by_key(interleaved, lambda index: rows[index].file_name)[:limit])
    return [index for index in ranked if index in selected]


def _interleave_by_key(indices: Sequence[int], get_key: Callable[[int], Hashable]) -> list[int]:
    """Reorder to the first index of each key, then the second of each, and so on."""
    counts, occurrences = Counter[Hashable](), {}
    for index in indices:
        counts[key := get_key(index)] += 1
        occurrences[index] = counts[key]
    return sorted(indices, key=occurrences.__getitem__)


def read_unknown_frames(
    inputs: ReviewInputs, selected_indices: Set[int], failures: list[str]
) -> Iterator[FrameBoxes]:
    """Yield each still image with an unknown box, and each video frame with a selected one.

    Args:
        failures: receives a message for each file that is unreadable or has changed.
    """
    indices_by_frame = defaultdict[tuple[str, int | None], list[int]](list)
    frame_numbers = defaultdict[str, set[int | None]](set)
    for index, row in enumerate(inputs.rows):
        indices_by_frame[row.file_name, row.frame].append(index)
        if index in selected_indices or (row.detection.unknown and row.frame is None):
            frame_numbers[row.file_name].add(row.frame)
    for name, numbers in track_progress(frame_numbers.items(), len(frame_numbers), "Reviewing"):
        try:
            path = inputs.input_directory / name
            for frame in _read_frames(path, numbers, inputs.input_sizes.get(name)):
                yield FrameBoxes(name, frame, indices_by_frame[name, frame.number])
        except InputError as error:
            failures.append(str(error))


def _read_frames(
    path: Path, numbers: Set[int | None], expected_size: int | None
) -> Iterator[Frame]:
    if not path.is_file():
        raise InputError(f"{path}: no such file; --images names the directory of the inputs")
    if expected_size not in (None, path.stat().st_size):
        raise InputError(f"{path}: has changed since predict ran")
    remaining = set(numbers)
    for frame in media.read_frames(path):
        # Version 0.2 read only the first frame of an animation or a TIFF, and gave it no number.
        number = None if None in remaining else frame.number
        if number in remaining:
            remaining.remove(number)
            yield frame._replace(number=number)
        if not remaining:
            return
    raise InputError(f"{path}: lacks {len(remaining)} of the frames that {PREDICTIONS_FILE} names")
