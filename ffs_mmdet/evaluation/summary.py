"""One model's metrics as text."""

from collections.abc import Mapping
from typing import cast

from tabulate import tabulate

from ffs_mmdet.evaluation.calibration import count_required_boxes
from ffs_mmdet.evaluation.open_set import COUNT_METRICS
from ffs_mmdet.evaluation.results import (
    EvaluationResult,
    Intervals,
    MixedSetResult,
    OutlierSetResult,
    StoredCalibration,
)

MIXED_METRIC_TITLES = {
    "a_ose": "A-OSE (boxes)",
    "a_ose_beside_known": "A-OSE on images with a known object",
    "n_ose": "nOSE",
    "wilderness_impact": "Wilderness Impact",
    "unknown_recall": "Unknown recall",
    "unknown_recall_without_proposals": "Unknown recall without proposals",
    "unknown_precision": "Unknown precision",
    "unknown_f1": "Unknown F1",
    "unknown_ap": "Unknown AP",
    "known_accepted": "Correct boxes accepted",
    "map_before": "mAP before rejection",
    "map_after": "mAP after rejection",
}


def format_metric(metrics: Mapping[str, object], name: str) -> str:
    """Format a metric with its interval, as in `12.3 [10.1, 14.2]`."""
    if metrics[name] is None:
        return "undefined"
    low, high = cast(Intervals, metrics["intervals"])[name]
    digits = 0 if name in COUNT_METRICS else 1
    return f"{metrics[name]:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def format_calibration(calibration: StoredCalibration) -> str:
    box_count, acceptance = calibration["boxes"], calibration["acceptance"]
    attainable = min(acceptance, box_count / (box_count + 1))
    text = (
        f"Boxes of confidence {calibration['confidence_cut']:.4g} or more are reported, and are "
        f"unknown if their {calibration['score']} score is above {calibration['threshold']:.4g}.\n"
        f"That accepts {100 * attainable:.3g}% of known objects, estimated from {box_count} boxes "
        f"on {calibration['pictures']} images."
    )
    if box_count < (required_count := count_required_boxes(acceptance)):
        text += (
            f" For {100 * acceptance:g}%, run `ffs calibrate` on {required_count} boxes or more."
        )
    return text


def format_result(result: EvaluationResult) -> str:
    inliers = result["inliers"]
    detection_metrics = "ground-truth boxes, so no mAP"
    if "map" in result:
        mean_ap, ap50 = format_metric(result, "map"), format_metric(result, "ap50")
        detection_metrics = f"mAP {mean_ap}, AP50 {ap50}"
    lines = [f"{inliers['name']}, {inliers['images']} images: {detection_metrics}"]
    if result["outliers"]:
        lines += [
            f"Score {result['score']}, protocol {result['protocol']}: {inliers['boxes']} inlier "
            f"boxes at confidence {result['confidence_cut']:.4g} or more",
            "",
            _format_outlier_sets(result["outliers"]),
        ]
    for name, mixed_result in result.get("mixed", {}).items():
        lines += ["", _format_mixed_set(name, mixed_result, result["score"])]
    lines += ["", "In percent, with 95% intervals over images."]
    if "calibration" in result:
        lines.append(format_calibration(result["calibration"]))
    return "\n".join(lines)


def _format_mixed_set(name: str, result: MixedSetResult, score: str) -> str:
    rows = [[title, format_metric(result, metric)] for metric, title in MIXED_METRIC_TITLES.items()]
    header = f"{name}: {result['images']} images, {result['unknown_objects']} unknown objects"
    return tabulate(rows, [header, score], disable_numparse=True)


def _format_outlier_sets(results: Mapping[str, OutlierSetResult]) -> str:
    rows = [
        [
            *(name, result["split"], result["images"], result["boxes"]),
            *(format_metric(result, metric) for metric in ("fpr95", "auroc", "aupr")),
            f"{result['xi']:.4g}",
            format_metric(result["image_level"], "auroc"),
        ]
        for name, result in results.items()
    ]
    headers = ["outliers", "split", "images", "boxes", "FPR95", "AUROC", "AUPR", "xi"]
    return tabulate(rows, [*headers, "image-level AUROC"], disable_numparse=True)
