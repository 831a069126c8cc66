"""What the verifier adds to a prediction of the ResNet-50 detector."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from benchmarks.speed.harness import create_timer, time_interleaved
from benchmarks.speed.workloads import create_workload
from ffs_mmdet import api
from ffs_mmdet.engine.model_files import write_mmdetection_model
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.evaluation.calibration import Calibration
from ffs_mmdet.inference.training_sample import EMBEDDED_PER_CLASS
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.embedding_parts import EmbeddingParts
from ffs_mmdet.storage.model_directory import read_model, write_metadata
from ffs_mmdet.storage.score_state import ScoreState, write_score_state
from ffs_mmdet.tools.process import keep_freed_memory

_EMBEDDING_DIM = len(EmbeddingParts._fields) * 384


@pytest.mark.parametrize("boxes", [3, 10])
def test_verifier(benchmark: Any, record: Callable[..., None], tmp_path: Path, boxes: int) -> None:
    """From pixels to decisions. VOC has under 3 objects per image, and COCO 7."""
    keep_freed_memory()
    config, rng = load_packaged_config("r50_voc"), np.random.default_rng(0)
    config.speedups, config.model.test_cfg.rcnn.max_per_img = {}, boxes
    stored = {"config": config.to_dict(), "weights": create_workload("paper")["weights"]}
    write_mmdetection_model(tmp_path / "model", **stored, classes=config.classes, training={})
    model = read_model(tmp_path / "model")
    objects = {
        "label": np.arange(20 * EMBEDDED_PER_CLASS) % 20,
        "embeddings": rng.random((20 * EMBEDDED_PER_CLASS, _EMBEDDING_DIM)),
    }
    training_data: Any = type("TrainingData", (), {"objects": objects})
    write_score_state(
        model.get_score_file("verifier"), ScoreState(SCORES["verifier"].fit(training_data))
    )
    calibrations = (Calibration(0.0, 0.0, 0.95, 0, 0, score) for score in ("verifier", "energy"))
    write_metadata(model.add_calibrations(*calibrations), model.path)
    images = list(rng.integers(256, size=(4, 480, 640, 3), dtype=np.uint8))

    def create_prediction_timer(score: str) -> Callable[[], float]:
        detector = api.Detector(model.path, score=score)
        assert len(detector(images[0])) == boxes
        return create_timer(lambda: detector.batch(images))

    seconds = time_interleaved(
        benchmark, {name: create_prediction_timer(name) for name in ("verifier", "energy")}, 5
    )
    verifier_seconds, detector_seconds = (total / len(images) for total in seconds.values())
    work = f"prediction with the verifier, {boxes} boxes"
    record(work, verifier_seconds, detector_seconds, 0.5, unit="s", peer_name="ResNet-50 alone")
