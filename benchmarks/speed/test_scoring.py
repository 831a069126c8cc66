"""Scoring a detections file against pycocotools, which gives mAP alone and no intervals."""

import contextlib
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from benchmarks.speed.harness import create_timer, time_interleaved
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.protocols import evaluate
from tests.oracles import run_coco_evaluation, write_as_coco, write_random_detections


def test_scoring(benchmark: Any, record: Callable[..., None], tmp_path: Path) -> None:
    """At the size of the paper's VOC test set and COCO outliers."""
    inliers, outliers = tmp_path / "inliers.arrow", tmp_path / "outliers.arrow"
    write_random_detections(inliers, images=4952, classes=20, boxes=40, seed=0)
    write_random_detections(outliers, images=930, classes=20, boxes=40, seed=1)
    as_coco, mean_ap = write_as_coco(Detections(inliers), tmp_path), {}

    def run_evaluate() -> None:
        mean_ap["ours"] = evaluate(Detections(inliers), [Detections(outliers)])["map"]

    def run_pycocotools() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            mean_ap["peer"] = 100 * run_coco_evaluation(*as_coco).stats[0]

    seconds = time_interleaved(
        benchmark,
        {"ours": create_timer(run_evaluate), "peer": create_timer(run_pycocotools)},
        3,
        warm_up=0,
    )
    assert mean_ap["ours"] == pytest.approx(mean_ap["peer"])
    record("scoring a detections file", *seconds.values(), 5, unit="s", peer_name="pycocotools")
