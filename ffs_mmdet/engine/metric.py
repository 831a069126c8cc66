"""An MMEngine metric over the detections file."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import MMLogger, print_log

from ffs_mmdet.engine.prediction import convert_sample
from ffs_mmdet.evaluation.detection_sets import write_detection_sets
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.evaluation.results import EvaluationResult
from ffs_mmdet.evaluation.summary import format_result
from ffs_mmdet.scores import SCORES
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.utils.errors import InputError


@METRICS.register_module()
class OutlierMetric(BaseMetric):
    """mAP and outlier metrics of an `EvaluationSet`.

    Args:
        protocol: "A" or "B".
        score: the name of a score that needs no fitting.
        out_dir: a directory in which to keep the detections files.
    """

    default_prefix = "ffs"

    def __init__(
        self, protocol: str = "A", out_dir: str | None = None, score: str = "energy", **options: Any
    ) -> None:
        super().__init__(**options)
        self.protocol, self.out_dir, self.score = protocol, out_dir, SCORES.resolve_name(score)
        if SCORES[self.score].needs_fitting():
            raise InputError(f"{score} is fitted on a finished model: use `ffs evaluate --score`")

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            self.results.append((sample["img_id"], convert_sample(sample).drop_columns("features")))

    def compute_metrics(self, results: list[tuple[int, BoxPredictions]]) -> dict[str, float]:
        if "sets" not in self.dataset_meta:
            raise InputError("OutlierMetric requires a dataset of type EvaluationSet")
        with TemporaryDirectory() as temporary_directory:
            files = write_detection_sets(
                Path(self.out_dir or temporary_directory),
                self.dataset_meta["sets"],
                (boxes for _, boxes in sorted(results, key=lambda result: result[0])),
                classes=self.dataset_meta["classes"],
                model=MMLogger.get_current_instance().instance_name,
                score=self.score,
            )
            result = evaluate(files.inliers, files.outliers, protocol=self.protocol)
        print_log(f"\n{format_result(result)}", logger="current")
        return flatten_result(result)


def flatten_result(result: EvaluationResult) -> dict[str, float]:
    """Return the scalars that are logged."""
    scalars = {"map": result["map"], "ap50": result["ap50"]}
    for name, metrics in result["outliers"].items():
        scalars |= {f"{name}/{metric}": metrics[metric] for metric in ("fpr95", "auroc", "aupr")}
    return scalars
