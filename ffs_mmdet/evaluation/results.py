"""The dictionaries that `evaluate` returns and `--json` prints. See docs/evaluation.md.

Metrics are in percent. `intervals` maps a metric's name to its 95% bootstrap interval.
"""

from typing import NotRequired, TypedDict

type Intervals = dict[str, list[float]]


class StoredCalibration(TypedDict):
    """The fields of a `Calibration`."""

    confidence_cut: float
    threshold: float
    acceptance: float
    pictures: int
    boxes: int
    score: str
    proposal_cut: float | None


class AveragePrecision(TypedDict):
    map: float
    ap50: float
    intervals: Intervals


class OODMetrics(TypedDict):
    fpr95: float
    auroc: float
    aupr: float
    xi: NotRequired[float]
    intervals: Intervals


class OutlierSetResult(OODMetrics):
    images: int
    boxes: int
    split: str
    image_level: OODMetrics


class MixedSetResult(TypedDict):
    """A metric is None where it is undefined."""

    images: int
    unknown_objects: int
    a_ose: int
    a_ose_beside_known: int
    n_ose: float | None
    wilderness_impact: float | None
    unknown_recall: float | None
    unknown_recall_without_proposals: float | None
    unknown_precision: float | None
    unknown_f1: float | None
    unknown_ap: float | None
    known_accepted: float | None
    map_before: float | None
    map_after: float | None
    intervals: dict[str, list[float] | None]
    calibration: NotRequired[StoredCalibration]


class InlierSetResult(TypedDict):
    name: str
    images: int
    boxes: NotRequired[int]


class EvaluationResult(AveragePrecision):
    score: str
    inliers: InlierSetResult
    outliers: dict[str, OutlierSetResult]
    protocol: NotRequired[str]
    confidence_cut: NotRequired[float]
    mixed: NotRequired[dict[str, MixedSetResult]]
    calibration: NotRequired[StoredCalibration]
