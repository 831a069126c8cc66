"""The tables of held-out classes, of other datasets, and of the models."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from benchmarks.monitor import metrics
from benchmarks.monitor.parameters import count_full_size_parameters, count_trainable_parameters
from benchmarks.profile import MONITOR, Profile, Run
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.tables.measurements import MeanMetrics, Metrics, average_over_seeds, measure_result
from benchmarks.tables.render import (
    MEAN_INTERVALS_NOTE,
    SECTION,
    Cells,
    describe_set_caveats,
    describe_tuning_split,
    write_table,
)

_COUNT_HEADERS = {
    "inlier_boxes": "Inlier boxes",
    "outlier_boxes": "Outlier boxes",
    "held_out_objects": "Held-out objects",
}
type ResultsByRun = dict[Run, list[RunResult]]


def has_held_out_classes(result: RunResult) -> bool:
    return result.plan["test"]["outliers"][0].endswith("@held-out")


def write_tables(profile: Profile) -> None:
    results = {run: list_seed_results(profile, run) for run in profile.get_runs(MONITOR)}
    held_out = {run: seeds for run, seeds in results.items() if has_held_out_classes(seeds[0])}
    _write_held_out(profile, held_out)
    _write_datasets(profile, {run: results[run] for run in results if run not in held_out})
    _write_models(profile, results)


def _measure_seeds(
    results: Sequence[RunResult],
    measure: Callable[[RunResult], Metrics],
    scalar_names: Sequence[str] = (),
) -> MeanMetrics:
    seeds = [measure_result(result, measure, status="no boxes") for result in results]
    return average_over_seeds(seeds, scalar_names)


def _format_run(run: Run) -> Cells:
    return {SECTION: run.setup, "Method": run.label}


def _write_held_out(profile: Profile, results_by_run: ResultsByRun) -> None:
    rows, cells = [], []
    for run, results in results_by_run.items():
        for score in results[0].plan["scores"]:
            measure = partial(metrics.evaluate_held_out, score=score)
            means = _measure_seeds(results, measure, list(_COUNT_HEADERS))
            rows.append({"run": run.name, "score": score, **means.to_dict()})
            cells.append(
                {**_format_run(run), "Score": score, "Seeds": str(means.seed_count)}
                | {text: means.format_value(name, ".0f") for name, text in _COUNT_HEADERS.items()}
                | {name.upper(): means.format_metric(name) for name in ("auroc", "fpr95", "aupr")}
            )
    groups = [
        f"{name}: {', '.join(classes)}"
        for setup_groups in profile.held_out.values()
        for name, classes in setup_groups.items()
    ]
    notes = [
        MEAN_INTERVALS_NOTE,
        "Inliers are correct detections, and outliers detections on a held-out object: the most "
        "confident one of each object. Other boxes are left out.",
        f"Held out are {'; '.join(groups)}. A run marked scratch had no pretrained weights.",
    ]
    title = "Situation Monitor: held-out classes"
    write_table(profile, MONITOR, title=title, cells=cells, notes=notes, data={"rows": rows})


def _write_datasets(profile: Profile, results_by_run: ResultsByRun) -> None:
    rows, cells = [], []
    for run, results in results_by_run.items():
        plan = results[0].plan
        sets = [(False, *entry) for entry in enumerate(plan["test"]["outliers"])]
        sets += [(True, *entry) for entry in enumerate(plan["test"]["mixed"])]
        for (is_near, set_index, source), score in itertools.product(sets, plan["scores"]):
            measure = partial(
                metrics.evaluate_other_set, score=score, set_index=set_index, is_near=is_near
            )
            images = _measure_seeds(results, partial(measure, image_level=True))
            boxes = (
                None if is_near else _measure_seeds(results, partial(measure, image_level=False))
            )
            levels = {"images": images, "boxes": boxes}
            rows.append({"run": run.name, "score": score, "set": source, **levels})
            cells.append(
                {SECTION: f"{run.setup} against {source} ({'near' if is_near else 'far'})"}
                | {"Method": run.label, "Score": score, "Seeds": str(images.seed_count)}
                | {
                    f"{name.upper()} of {level}": means.format_metric(name)
                    for level, means in levels.items()
                    if means
                    for name in ("auroc", "fpr95")
                }
            )
    notes = [
        MEAN_INTERVALS_NOTE,
        "A far set should be flagged. A near set shows the known classes in another dataset, and "
        "should not be: its AUROC is best near 50.",
        *describe_set_caveats(itertools.chain(*results_by_run.values())),
        *describe_tuning_split(itertools.chain(*results_by_run.values())),
    ]
    title, target = "Situation Monitor: other datasets", f"{MONITOR}_datasets"
    write_table(profile, target, title=title, cells=cells, notes=notes, data={"rows": rows})


def _write_models(profile: Profile, results_by_run: ResultsByRun) -> None:
    rows, cells = [], []
    for run, results in results_by_run.items():
        means = _measure_seeds(results, metrics.evaluate_accuracy, ["correlation"])
        parameter_count = count_trainable_parameters(results[0].config)
        rows.append({"run": run.name, "parameters": parameter_count, **means.to_dict()})
        cells.append(
            {
                **_format_run(run),
                "Schedule": results[0].plan["description"]["schedule"],
                "Trainable parameters": f"{parameter_count:,}",
                "mAP": means.format_metric("map"),
                "AP50": means.format_metric("ap50"),
                "Confidence with IoU": means.format_value("correlation", ".1f"),
            }
        )
    counts = count_full_size_parameters()
    listing = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    saving = 1 - counts["DBEA-DINO"] / counts["DINO"]
    notes = [
        MEAN_INTERVALS_NOTE,
        "The last column is Pearson's correlation, over the inlier boxes of confidence "
        f"{metrics.MIN_CONFIDENCE} or more.",
        f"Counted at full size on ResNet-50: {listing}. So DBEA-DINO has {saving:.1%} fewer than "
        "DINO; the published saving is 14%.",
        *describe_tuning_split(itertools.chain(*results_by_run.values())),
    ]
    title, target = "Situation Monitor: the models", f"{MONITOR}_models"
    data = {"rows": rows, "full_size": counts}
    write_table(profile, target, title=title, cells=cells, notes=notes, data=data)
