"""Figures 3 and 5: FPR95 and AUROC as one parameter varies."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes

from benchmarks.figures.canvas import create_figure, draw_placeholder, save_figure
from benchmarks.profile import Profile, Run
from benchmarks.runs.result import NOT_RUN, list_seed_results
from benchmarks.tables.measurements import (
    Failure,
    SeedMetrics,
    compute_mean_and_deviation,
    drop_failures,
    evaluate_run,
)

# By target: the title, and the axis label of each parameter.
_FIGURES = {
    "figure3": ("rejection sampling", {"k": "features drawn, k", "s": "outliers kept, s"}),
    "figure5": (
        "the flow, the loss weight, the batch and projection sampling",
        {
            "depth": "layers per subnetwork",
            "width": "hidden units",
            "blocks": "blocks, M",
            "batch": "images per batch",
            "alpha": "alpha",
            "projection": "projection, s x tau",
        },
    ),
}
_METRIC_LABELS = {"fpr95": "FPR95 (lower is better)", "auroc": "AUROC (higher is better)"}


class _Point(NamedTuple):
    parameter: str
    value: str
    metrics: dict[str, float]  # METRIC, METRIC_low and METRIC_high; empty if every seed failed
    status: str = ""

    def to_dict(self) -> dict[str, object]:
        failure = Failure(self.status).to_dict() if self.status else {}
        return {"knob": self.parameter, "value": self.value, **self.metrics, **failure}


def draw_sweeps(profile: Profile, target: str) -> None:
    title, parameter_labels = _FIGURES[target]
    points = [_measure_point(profile, run) for run in profile.get_runs(target)]
    figure, axes = create_figure(len(_METRIC_LABELS), len(parameter_labels), (2.6, 2.5))
    for row, (metric, metric_label) in zip(axes, _METRIC_LABELS.items(), strict=True):
        row[0].set_ylabel(metric_label)
        for axis, (parameter, parameter_label) in zip(row, parameter_labels.items(), strict=True):
            axis.set_xlabel(parameter_label)
            _draw_sweep(axis, [point for point in points if point.parameter == parameter], metric)
    bars = "standard deviation over seeds" if len(profile.seeds) > 1 else "95% bootstrap interval"
    figure.supxlabel(f"Measured, in percent. Bars: {bars}.", fontsize="small")
    save_figure(profile, target, figure, title, [point.to_dict() for point in points])


def _draw_sweep(axis: Axes, points: Sequence[_Point], metric: str) -> None:
    indices = [index for index, point in enumerate(points) if point.metrics]
    if not indices:
        draw_placeholder(axis, points[0].status if points else NOT_RUN)
        return
    means, lows, highs = (
        [points[index].metrics[metric + suffix] for index in indices]
        for suffix in ("", "_low", "_high")
    )
    axis.vlines(indices, lows, highs, alpha=0.4)
    axis.plot(indices, means, marker="o")
    tick_labels = [f"{point.value}\n{point.status}".strip() for point in points]
    axis.set_xticks(range(len(points)), tick_labels)
    axis.set_xlim(-0.5, len(points) - 0.5)


def _measure_point(profile: Profile, run: Run) -> _Point:
    parameter, _, value = run.variant.partition("_")
    measurements = [evaluate_run(result, 0) for result in list_seed_results(profile, run)]
    seeds: list[SeedMetrics] = drop_failures(measurements)
    if not seeds and isinstance(measurements[0], Failure):
        return _Point(parameter, value, {}, measurements[0].status)
    metrics: dict[str, float] = {}
    for name in _METRIC_LABELS:
        mean, deviation = compute_mean_and_deviation(seeds, name)
        low, high = mean - deviation, mean + deviation
        if len(measurements) == 1:
            low, high = seeds[0]["intervals"][name]
        metrics |= {name: mean, f"{name}_low": low, f"{name}_high": high}
    return _Point(parameter, value, metrics)
