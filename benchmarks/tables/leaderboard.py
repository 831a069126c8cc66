"""Each method with every score, under the paper's protocol and the one with ground truth."""

import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypedDict

from benchmarks.profile import LEADERBOARD, Profile
from benchmarks.runs.records import FROZEN_ENCODER_NAME
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.tables.measurements import MeanMetrics, Metrics, average_over_seeds, measure_result
from benchmarks.tables.published import read_published_anchors
from benchmarks.tables.render import (
    MEAN_INTERVALS_NOTE,
    SECTION,
    Cells,
    describe_set_caveats,
    describe_tuning_split,
    extract_constant_columns,
    write_table,
)
from ffs_mmdet.evaluation.calibration import fit_calibration
from ffs_mmdet.evaluation.ood_metrics import summarize_ood_metrics
from ffs_mmdet.evaluation.open_set import evaluate_mixed
from ffs_mmdet.evaluation.protocols import select_score_samples
from ffs_mmdet.scores import SCORES
from ffs_mmdet.utils.errors import InputError

TIMES_FILE = "leaderboard_times.json"
# The JSON file has all metrics.
_OUTLIER_HEADERS = {"fpr95": "FPR95", "auroc": "AUROC"}
_MIXED_HEADERS = {
    "a_ose": "A-OSE",
    "unknown_recall": "Unknown recall",
    "unknown_precision": "Precision",
    "unknown_f1": "F1",
    "unknown_ap": "AP",
    "known_accepted": "Correct boxes accepted",
}
_ACCEPTED_OUTLIERS = "accepted_per_100_images"
_ANCHORS_NOTE = "The published rows were not measured here, and their detectors and data differ."


class _Row(TypedDict):
    run: str
    label: str
    setup: str
    score: str
    outside_pretraining: bool
    outliers: dict[str, MeanMetrics]  # by source
    mixed: dict[str, MeanMetrics]
    milliseconds: float | None


def write_leaderboard(profile: Profile) -> None:
    times = json.loads((profile.results / TIMES_FILE).read_bytes())
    runs = profile.get_runs(LEADERBOARD, with_user_runs=True)
    results = {run: list_seed_results(profile, run) for run in runs}
    rows = [
        _build_row(results[run], score, times["milliseconds"].get(run.name, {}).get(score))
        for run in runs
        for score in results[run][0].plan["scores"]
    ]
    cells, notes = extract_constant_columns(
        [cells for row in rows for cells in _format_rows(row)], ["Seeds"]
    )
    anchors = read_published_anchors() if profile.real_setups else {}
    for title, anchor_rows in anchors.items():
        cells += [{SECTION: f"Published: {title}", **anchor} for anchor in anchor_rows]
    all_results = list(itertools.chain(*results.values()))
    write_table(
        profile,
        LEADERBOARD,
        title="Each method with every score",
        cells=cells,
        notes=[
            *notes,
            MEAN_INTERVALS_NOTE,
            'FPR95 and AUROC follow the paper\'s protocol A. "Called known" counts the boxes that '
            "FPR95's threshold accepts, per 100 outlier images.",
            "The labeled images are scored at the threshold that accepts 95% of inlier boxes. "
            "A-OSE counts boxes.",
            "An asterisk marks outside pretraining: the score's or the detector's features were "
            "learned from far more than the inlier data, so it does not compete on equal terms.",
            *([_ANCHORS_NOTE] if anchors else []),
            f"Times are from decoded image to scored boxes on {times['hardware']['device']}. "
            "That of safe includes a second pass through the backbone.",
            *describe_set_caveats(all_results),
            *describe_tuning_split(all_results),
        ],
        data={"rows": rows, "published": anchors},
    )


def _build_row(results: Sequence[RunResult], score: str, milliseconds: float | None) -> _Row:
    def evaluate_sets(
        evaluate_set: Callable[..., Metrics], sources: list[str], *scalar_names: str
    ) -> dict[str, MeanMetrics]:
        means = {}
        for set_index, source in enumerate(sources):
            measure = partial(evaluate_set, set_index=set_index, score=score)
            # A score that could not be fitted raises InputError.
            seeds = [measure_result(result, measure, caught=InputError) for result in results]
            means[source] = average_over_seeds(seeds, scalar_names)
        return means

    run, evaluation = results[0].run, results[0].plan["test"]
    has_frozen_encoder = results[0].plan["description"]["backbone"] == FROZEN_ENCODER_NAME
    return {
        "run": run.name,
        "label": run.label,
        "setup": run.setup,
        "score": score,
        "outside_pretraining": SCORES[score].outside_pretraining or has_frozen_encoder,
        "outliers": evaluate_sets(evaluate_outlier_set, evaluation["outliers"], _ACCEPTED_OUTLIERS),
        "mixed": evaluate_sets(_evaluate_mixed_set, evaluation["mixed"]),
        "milliseconds": milliseconds,
    }


def evaluate_outlier_set(result: RunResult, set_index: int, score: str) -> Metrics:
    files, threshold = result.detections, result.thresholds.confidence
    inliers, outliers = select_score_samples(
        files.inliers, files.outliers[set_index], score=score, confidence_threshold=threshold
    )
    metrics = summarize_ood_metrics(inliers, outliers)
    boxes_per_image = len(outliers.scores) / len(files.outliers[set_index])
    return {**metrics, _ACCEPTED_OUTLIERS: metrics["fpr95"] * boxes_per_image}


def _evaluate_mixed_set(result: RunResult, set_index: int, score: str) -> Metrics:
    files = result.detections
    calibration = fit_calibration(files.inliers, score=score, thresholds=result.thresholds)
    return evaluate_mixed(files.mixed[set_index], calibration)


def _format_rows(row: _Row) -> Iterator[Cells]:
    """Yield one table row for each dataset."""
    mark = " *" if row["outside_pretraining"] else ""
    identity = {"Method": row["label"], "Score": row["score"] + mark}
    for source, means in row["outliers"].items():
        yield {
            SECTION: f"{row['setup']}: outliers of {source}",
            **identity,
            "Seeds": str(means.seed_count),
            **{header: means.format_metric(name) for name, header in _OUTLIER_HEADERS.items()},
            "Called known": means.format_value(_ACCEPTED_OUTLIERS, ".1f"),
            "ms per image": "-" if row["milliseconds"] is None else f"{row['milliseconds']:.1f}",
        }
    for source, means in row["mixed"].items():
        yield {
            SECTION: f"{row['setup']}: labeled images of {source}",
            **identity,
            "Seeds": str(means.seed_count),
            **{
                header: means.format_metric(name)
                for name, header in _MIXED_HEADERS.items()
                if means.status or means.values[name] is not None
            },
        }
