"""The supplement's plots of held-out classes and of confidence against IoU, for the first seed."""

import math

import numpy as np
from matplotlib.axes import Axes

from benchmarks.figures.canvas import (
    create_figure,
    draw_placeholder,
    list_first_seed_results,
    save_figure,
)
from benchmarks.monitor import metrics
from benchmarks.monitor.tables import has_held_out_classes, write_tables
from benchmarks.profile import MONITOR, Profile
from benchmarks.runs.result import NOT_RUN, RunResult

_GROUP_COLORS = {"correct detections": "tab:blue", "on held-out objects": "tab:green"}


def write_monitor(profile: Profile) -> None:
    write_tables(profile)
    draw_held_out(profile)
    draw_confidence(profile)


def draw_held_out(profile: Profile) -> None:
    results = list(filter(has_held_out_classes, list_first_seed_results(profile, MONITOR)))
    figure, axes = create_figure(len(results), 3, (3.6, 2.2))
    if not results:
        draw_placeholder(axes[0, 0], NOT_RUN)
    data = {
        result.run.name: _draw_held_out_row(row, result)
        for row, result in zip(axes, results, strict=False)
    }
    legends = (row[0].get_legend_handles_labels() for row in axes)
    handles, labels = next(filter(any, legends), ([], []))
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
    save_figure(
        profile, f"{MONITOR}_held_out", figure, "Scores of known and held-out objects", data
    )


def _draw_held_out_row(axes: np.ndarray, result: RunResult) -> dict[str, list[float]] | str:
    """Return each group's sorted scores, or an error."""
    histogram_axis, roc_axis, precision_axis = axes
    histogram_axis.set_title(result.run.label, fontsize="medium", parse_math=False)
    score, groups = result.plan["scores"][0], []
    if not result.error:
        groups = [samples.scores for samples in metrics.select_object_scores(result, score)]
    if not (groups and all(map(len, groups))):
        error = result.error or "no boxes"
        for axis in axes:
            draw_placeholder(axis, error)
        return error
    axis_label = score
    if score == "disagreement":
        groups = [np.log10(scores.clip(min=1e-20)) for scores in groups]
        axis_label = "log10 of the disagreement"
    edges = np.histogram_bin_edges(np.concatenate(groups), 16)
    for (name, color), scores in zip(_GROUP_COLORS.items(), groups, strict=True):
        counts, _ = np.histogram(scores, edges)
        histogram_axis.stairs(counts, edges, fill=True, alpha=0.55, color=color, label=name)
    histogram_axis.set(xlabel=axis_label, ylabel="boxes")
    _draw_curves(roc_axis, precision_axis, *groups)
    return dict(zip(_GROUP_COLORS, (np.sort(scores).tolist() for scores in groups), strict=True))


def _draw_curves(
    roc_axis: Axes, precision_axis: Axes, inliers: np.ndarray, outliers: np.ndarray
) -> None:
    thresholds = np.unique(np.concatenate([inliers, outliers]))
    true_positives, false_positives = (
        np.searchsorted(np.sort(scores), thresholds, "right") for scores in (inliers, outliers)
    )
    recall = true_positives / len(inliers)
    roc_axis.plot([0, *false_positives / len(outliers)], [0, *recall])
    roc_axis.plot([0, 1], [0, 1], ":", color="gray")
    roc_axis.set(xlabel="held-out objects accepted", ylabel="known ones accepted")
    precision_axis.plot(recall, true_positives / (true_positives + false_positives))
    chance_precision = len(inliers) / (len(inliers) + len(outliers))
    precision_axis.axhline(chance_precision, linestyle=":", color="gray")
    precision_axis.set(xlabel="known objects accepted", ylabel="precision", ylim=(0, 1.05))


def draw_confidence(profile: Profile) -> None:
    results = list_first_seed_results(profile, MONITOR)
    results = [result for result in results if not has_held_out_classes(result)]
    column_count = min(len(results), 4) or 1
    figure, axes = create_figure(math.ceil(len(results) / column_count), column_count, (3.2, 3))
    data = {}
    for axis in axes.flat[len(results) :]:
        axis.set_axis_off()
    for axis, result in zip(axes.flat, results, strict=False):
        run = result.run
        axis.set_title(f"{run.label}\n{run.setup}", fontsize="medium", parse_math=False)
        if result.error:
            draw_placeholder(axis, result.error)
            continue
        confidences, ious = metrics.compute_confidences_and_ious(result.detections.inliers)
        opacity = min(0.7, 0.05 + 300 / max(len(ious), 1))
        axis.scatter(confidences, ious, s=4, alpha=opacity, linewidths=0)
        axis.set(xlabel="confidence", ylabel="IoU", xlim=(0, 1), ylim=(-0.02, 1))
        data[run.name] = {"boxes": len(ious)}
    save_figure(profile, f"{MONITOR}_confidence", figure, "Confidence against IoU", data)
