"""Paired differences between methods: the same seeds, and the same resampled images."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypedDict

import numpy as np

from benchmarks.profile import Profile, Run
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.tables.measurements import compute_t_interval
from benchmarks.tables.render import (
    SECTION,
    Cells,
    describe_set_caveats,
    describe_tuning_split,
    write_table,
)
from ffs_mmdet.evaluation.bootstrap import compute_interval, prepend_original_sample
from ffs_mmdet.evaluation.ood_metrics import resample_ood_metrics
from ffs_mmdet.evaluation.protocols import select_score_samples
from ffs_mmdet.utils.errors import NothingToScoreError

_METRIC_TITLES = {"fpr95": "FPR95", "auroc": "AUROC"}
# By seed and metric: the measured value, followed by its bootstrap resamples.
type Resamples = dict[int, dict[str, np.ndarray]]


class PairedDifference(TypedDict):
    difference: float
    by_seed: list[float]
    over_pictures: list[float]  # the bootstrap interval over images
    over_seeds: list[float] | None
    clear: bool  # whether both intervals exclude zero


class _Row(PairedDifference):
    setup: str
    first: str
    second: str
    outliers: str
    metric: str


def write_differences(profile: Profile) -> None:
    runs = profile.get_runs("differences", with_user_runs=True)
    results = {run: list_seed_results(profile, run) for run in runs}
    rows = [
        row
        for setup in dict.fromkeys(run.setup for run in runs)
        for row in _compare_runs({run: results[run] for run in runs if run.setup == setup})
    ]
    write_table(
        profile,
        "differences",
        title="Paired differences",
        cells=list(map(_format_row, rows)),
        notes=[
            "Measured, in points: the first method minus the second, as the mean over seeds. A "
            "lower FPR95 and a higher AUROC are better.",
            "The 95% interval over images uses the same resamples for both methods, with the "
            "models fixed. The interval over seeds is a t-interval, with the images fixed.",
            "A difference is clear if both intervals exclude zero.",
            *describe_set_caveats(itertools.chain(*results.values())),
            *describe_tuning_split(itertools.chain(*results.values())),
        ],
        data={"rows": rows},
    )


def _compare_runs(results: Mapping[Run, Sequence[RunResult]]) -> Iterator[_Row]:
    """Compare the runs of one setup, on each outlier set of the first."""
    runs = list(results)
    for source in results[runs[0]][0].plan["test"]["outliers"]:
        resamples = {run: _resample_metrics(results[run], source) for run in runs}
        for (first, second), metric in itertools.product(_list_pairs(runs), _METRIC_TITLES):
            if paired := compute_paired_difference(resamples[first], resamples[second], metric):
                yield {
                    "setup": first.setup,
                    "first": first.label,
                    "second": second.label,
                    "outliers": source,
                    "metric": metric,
                    **paired,
                }


def compute_paired_difference(
    first: Resamples, second: Resamples, metric: str
) -> PairedDifference | None:
    """Return None if the two runs have no seed in common."""
    if not (seeds := sorted(first.keys() & second.keys())):
        return None
    differences = np.array([100 * (first[seed][metric] - second[seed][metric]) for seed in seeds])
    by_seed = differences[:, 0].tolist()
    seed_interval = compute_t_interval(by_seed) if len(seeds) > 1 else None
    image_interval = compute_interval(differences[:, 1:].mean(axis=0))
    return {
        "difference": float(np.mean(by_seed)),
        "by_seed": by_seed,
        "over_pictures": image_interval,
        "over_seeds": seed_interval,
        "clear": all(ends and ends[0] * ends[1] > 0 for ends in (image_interval, seed_interval)),
    }


def _list_pairs(runs: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Pair each run with the first, and each run of FFS with those of the remaining methods."""
    baseline, *others = runs
    ffs_runs = [run for run in others if run.method == "ffs"]
    rivals = [run for run in others if run.method not in ("ffs", baseline.method)]
    return [*((run, baseline) for run in others), *itertools.product(ffs_runs, rivals)]


def _resample_metrics(results: Sequence[RunResult], source: str) -> Resamples:
    """Omit the seeds that failed, have no boxes to score, or were not evaluated on `source`."""
    resamples = {}
    for result in results:
        if result.error or source not in (sources := result.plan["test"]["outliers"]):
            continue
        with suppress(NothingToScoreError):
            samples = select_score_samples(
                result.detections.inliers,
                result.detections.outliers[sources.index(source)],
                score=None,
                confidence_threshold=result.thresholds.confidence,
            )
            inliers, outliers = (
                sample._replace(image_weights=prepend_original_sample(sample.image_weights))
                for sample in samples
            )
            resamples[result.seed] = resample_ood_metrics(inliers, outliers)
    return resamples


def _format_row(row: _Row) -> Cells:
    def format_interval(ends: list[float] | None) -> str:
        return "[{:+.1f}, {:+.1f}]".format(*ends) if ends else "-"

    return {
        SECTION: f"{row['setup']} against {row['outliers']}",
        "First": row["first"],
        "Second": row["second"],
        "Metric": _METRIC_TITLES[row["metric"]],
        "Difference": f"{row['difference']:+.1f}",
        "Over images": format_interval(row["over_pictures"]),
        "Over seeds": format_interval(row["over_seeds"]),
        "By seed": ", ".join(f"{difference:+.1f}" for difference in row["by_seed"]),
        "Clear": "yes" if row["clear"] else "no",
    }
