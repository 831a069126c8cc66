"""The AUROC of each score's trials on the tuning images, and the trial that it selects."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TypedDict

from benchmarks.profile import SCORE_TUNING, Profile, Run
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.score_trials import TRIALS, Settings, list_trial_names
from benchmarks.tables.leaderboard import evaluate_outlier_set
from benchmarks.tables.measurements import MeanMetrics, average_over_seeds, measure_result
from benchmarks.tables.render import (
    MEAN_INTERVALS_NOTE,
    Cells,
    describe_tuning_split,
    write_table,
)
from ffs_mmdet.utils.errors import InputError

# In points of AUROC. Within it, the earlier trial is selected.
TOLERANCE = 0.5


class _Row(TypedDict):
    score: str
    settings: Settings
    runs: dict[str, MeanMetrics]  # by run name
    selected: bool


def write_score_tuning(profile: Profile) -> None:
    results = {run: list_seed_results(profile, run) for run in profile.get_runs(SCORE_TUNING)}
    rows = [row for score in TRIALS for row in _build_rows(results, score)]
    write_table(
        profile,
        SCORE_TUNING,
        title="Each score's settings, on the tuning images",
        cells=list(map(_format_row, rows)),
        notes=[
            f"AUROC on the first outlier set. {MEAN_INTERVALS_NOTE}",
            "A score's first trial is the published one. The first whose mean over the detectors "
            f"is within {TOLERANCE} of the best is selected.",
            *describe_tuning_split(itertools.chain(*results.values())),
        ],
        data={"rows": rows},
    )


def select_trial(aurocs: Sequence[float]) -> int:
    return next(index for index, auroc in enumerate(aurocs) if auroc >= max(aurocs) - TOLERANCE)


def _build_rows(results: Mapping[Run, Sequence[RunResult]], score: str) -> list[_Row]:
    rows: list[_Row] = []
    for name, settings in zip(list_trial_names(score), TRIALS[score], strict=True):
        measure = partial(evaluate_outlier_set, set_index=0, score=name)
        means = {
            run.name: average_over_seeds(
                [measure_result(result, measure, caught=InputError) for result in seeds]
            )
            for run, seeds in results.items()
            if name in seeds[0].plan["scores"]
        }
        if means:
            rows.append({"score": score, "settings": settings, "runs": means, "selected": False})
    if rows and not any(means.status for row in rows for means in row["runs"].values()):
        aurocs = [[means.values["auroc"] or 0 for means in row["runs"].values()] for row in rows]
        rows[select_trial(list(map(statistics.mean, aurocs)))]["selected"] = True
    return rows


def _format_row(row: _Row) -> Cells:
    return {
        "Score": row["score"],
        "Settings": ", ".join(f"{name}={value}" for name, value in row["settings"].items()),
        "Selected": "yes" if row["selected"] else "",
        **{name: means.format_metric("auroc") for name, means in row["runs"].items()},
    }
