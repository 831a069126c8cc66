"""A run's metrics, their statistics over seeds, and the failures that can take their place."""

import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from scipy import stats

from benchmarks.runs.result import NOT_RUN, RunResult
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.evaluation.results import Intervals, OutlierSetResult
from ffs_mmdet.evaluation.summary import format_metric
from ffs_mmdet.utils.errors import InputError, NothingToScoreError

# Any result dictionary of `ffs_mmdet.evaluation`: metrics by name, and their `intervals`.
type Metrics = Mapping[str, object]


@dataclass(frozen=True)
class Failure:
    error: str  # STATUS or STATUS: CAUSE

    @property
    def status(self) -> str:
        return self.error.partition(":")[0]

    def to_dict(self) -> dict[str, str]:
        return {"problem": self.error}


class SeedMetrics(OutlierSetResult):
    """One seed's metrics on the inliers and one outlier set."""

    map: float
    ap50: float
    confidence_cut: float
    outliers: str
    training: dict[str, float]


@dataclass(frozen=True)
class MeanMetrics:
    """The mean over seeds of each metric, and of each end of its interval."""

    seed_count: int = 0
    values: dict[str, float | None] = field(default_factory=dict)
    intervals: Intervals = field(default_factory=dict)
    status: str | None = None  # set if no seed has metrics

    def format_metric(self, name: str) -> str:
        return self.status or format_metric(self.to_dict(), name)

    def format_value(self, name: str, specification: str) -> str:
        return format(self.values[name], specification) if name in self.values else "-"

    def to_dict(self) -> dict[str, object]:
        if self.status:
            return {"problem": self.status}
        return {"seeds": self.seed_count, "intervals": self.intervals, **self.values}


def measure_result[T](
    result: RunResult,
    measure: Callable[[RunResult], T],
    *,
    status: str = "failed",
    caught: type[InputError] = NothingToScoreError,
) -> T | Failure:
    """Return `measure(result)`, or a failure if the run has an error or `caught` is raised."""
    if result.error:
        return Failure(result.error)
    try:
        return measure(result)
    except caught as error:
        return Failure(f"{status}: {error}")


def drop_failures[T](measurements: Iterable[T | Failure]) -> list[T]:
    return [measurement for measurement in measurements if not isinstance(measurement, Failure)]


def evaluate_run(
    result: RunResult,
    set_index: int,
    *,
    protocol: str = "A",
    threshold_source: RunResult | None = None,
) -> SeedMetrics | Failure:
    """Evaluate on one outlier set, by default at the run's own confidence threshold."""
    if threshold_source and threshold_source.error and not result.error:
        return Failure(
            f"no shared threshold: {threshold_source.run.label} {threshold_source.error}"
        )

    def compute_metrics(result: RunResult) -> SeedMetrics:
        # `evaluate` derives a missing threshold from curves that it computes anyway.
        is_given = threshold_source or "cuts" in result.record
        threshold = (threshold_source or result).thresholds.confidence if is_given else None
        lowest_objectness = (threshold or 0) if protocol == "A" else 0
        if lowest_objectness < result.record.get("min_objectness", 0):
            raise NothingToScoreError("the archive lacks its less confident boxes; run it again")
        files = result.detections
        metrics = evaluate(
            files.inliers, [files.outliers[set_index]], protocol=protocol, confidence_cut=threshold
        )
        ((set_name, ood_metrics),) = metrics["outliers"].items()
        return {
            "map": metrics["map"],
            "ap50": metrics["ap50"],
            "confidence_cut": metrics["confidence_cut"],
            **ood_metrics,
            "outliers": set_name,
            "intervals": metrics["intervals"] | ood_metrics["intervals"],
            "training": result.record["training"],
        }

    return measure_result(result, compute_metrics)


def average_over_seeds(
    measurements: Sequence[Metrics | Failure], scalar_names: Sequence[str] = ()
) -> MeanMetrics:
    """Average each metric that has an interval, and those of `scalar_names`."""
    seeds: list[Metrics] = drop_failures(measurements)
    if not seeds:
        statuses = (failure.status for failure in measurements if isinstance(failure, Failure))
        return MeanMetrics(status=next(statuses, NOT_RUN))
    values: dict[str, float | None] = {}
    intervals = {}
    for name in cast(Intervals, seeds[0]["intervals"]):
        defined = [metrics for metrics in seeds if metrics[name] is not None]
        values[name] = statistics.mean(collect_values(defined, name)) if defined else None
        seed_intervals = [cast(Intervals, metrics["intervals"])[name] for metrics in defined]
        intervals[name] = list(map(statistics.mean, zip(*seed_intervals, strict=True)))
    values |= {name: statistics.mean(collect_values(seeds, name)) for name in scalar_names}
    return MeanMetrics(len(seeds), values, intervals)


def collect_values(seeds: Iterable[Metrics], name: str) -> list[float]:
    return [cast(float, metrics[name]) for metrics in seeds]


def compute_mean_and_deviation(seeds: Iterable[Metrics], name: str) -> tuple[float, float]:
    values = collect_values(seeds, name)
    return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else 0.0


def compute_t_interval(values: Sequence[float], alternative: str = "two-sided") -> list[float]:
    """Return the 95% confidence interval of the mean of at least two values."""
    if len(set(values)) == 1:
        # SciPy returns NaN for zero variance.
        return [values[0], values[0]]
    test = stats.ttest_1samp(values, 0, alternative=alternative)
    return list(map(float, test.confidence_interval()))
