"""The time per image with each score, for the leaderboard."""

import statistics
import timeit
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from benchmarks.hardware import describe_hardware
from benchmarks.profile import LEADERBOARD, Profile
from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.result import RunResult
from benchmarks.tables.leaderboard import TIMES_FILE
from ffs_mmdet.evaluation.postprocessing import select_detections
from ffs_mmdet.inference.batching import IMAGE_BATCH_SIZE, decode_images
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_json

REPEAT_COUNT = 3


def write_score_times(profile: Profile) -> None:
    times = {}
    for run in profile.get_runs(LEADERBOARD, with_user_runs=True):
        result = RunResult(profile, run, profile.seeds[0])
        if not result.error:
            # The run's leaderboard rows report the error.
            with suppress(InputError):
                times[run.name] = _measure_milliseconds(result)
    write_json(
        profile.results / TIMES_FILE, {"hardware": describe_hardware(), "milliseconds": times}
    )


def _measure_milliseconds(result: RunResult) -> dict[str, float]:
    """Return the detector's time, measured once, plus each score's on the reported boxes."""
    predictor, thresholds = Predictor(result.model, result.plan["scores"]), result.thresholds
    # Scores that the run could not fit would be fitted here, on the whole training set.
    if not all(map(predictor.uses_stored_state, predictor.fitted_names)):
        raise InputError(f"{predictor.model.path}: has no fitted scores")
    predictor.load()
    images = read_planned_sets(result.plan["test"]).inliers.images[:IMAGE_BATCH_SIZE]
    pixels = list(decode_images(images))

    def detect_boxes() -> list[BoxPredictions]:
        predictions = predictor.backend.predict_boxes(pixels)
        return [boxes[select_detections(boxes, thresholds)] for boxes in predictions]

    reported, detector_seconds, times = detect_boxes(), _measure_seconds(detect_boxes), {}
    for name in predictor.score_names:
        seconds = _measure_seconds(partial(predictor.compute_scores, pixels, reported, [name]))
        times[name] = round(1000 * (detector_seconds + seconds) / len(pixels), 2)
    return times


def _measure_seconds(function: Callable[[], object]) -> float:
    """Return the median after a warm-up call. NumPy results imply that a GPU has finished."""
    return statistics.median(timeit.repeat(function, number=1, repeat=1 + REPEAT_COUNT)[1:])
