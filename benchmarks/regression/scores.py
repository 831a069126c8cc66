"""Each score's metrics and statistics on the stored checkpoint's detections."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

from benchmarks.regression.bands import Bands, create_band
from benchmarks.regression.steps import STORED_MODEL, build_config, build_model
from benchmarks.regression.updates import FLOAT32_SPEEDUPS, perturb_weights
from ffs_mmdet.acceleration.switches import Switches
from ffs_mmdet.datasets.splits import read_evaluation_sets
from ffs_mmdet.engine.model_files import write_mmdetection_model
from ffs_mmdet.evaluation.box_scores import read_scored_boxes
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.scores import SCORES
from ffs_mmdet.storage.model_directory import ModelDirectory, read_model

FIT_SOURCE, INLIER_SOURCE, OUTLIER_SOURCE = "@clips:val", "@scenes:val", "@unknown-shapes"
# In percentage points. Each allows for one box that rounding moves across a threshold.
_OOD_TOLERANCES = {"auroc": 0.4, "fpr95": 1.0}
_DETECTION_TOLERANCES = {"map": 0.2, "ap50": 0.4}
# Relative to the standard deviation of the scores.
_RELATIVE_TOLERANCE = 0.02
_CONFIDENCE_THRESHOLDS = {"ffs": 0.5, "dbea": 0.0}


def measure_scores(
    names: Sequence[str], speedups: Switches = FLOAT32_SPEEDUPS, *, noise_seed: int | None = None
) -> dict[str, Bands]:
    """Fit and evaluate the scores `names`. The arguments are those of `measure_update`."""
    cases = {name: "dbea" if "box_gaps" in SCORES[name].needs else "ffs" for name in names}
    bands: dict[str, Bands] = {}
    for case in set(cases.values()):
        with (
            TemporaryDirectory() as directory,
            # `Predictor` has no device or precision argument; it selects the fastest available.
            mock.patch("torch.cuda.is_available", return_value=False),
            mock.patch("torch.cpu._is_avx512_bf16_supported", return_value=False),
        ):
            model = _write_model(Path(directory, "model"), case, speedups, noise_seed)
            selected = [name for name in names if cases[name] == case]
            bands |= _evaluate_scores(model, selected, _CONFIDENCE_THRESHOLDS[case])
    return {name: bands[name] for name in names}


def _write_model(
    path: Path, case: str, speedups: Switches, noise_seed: int | None
) -> ModelDirectory:
    config, model = build_config(case), build_model(case)
    config.speedups = speedups
    if case == "dbea":
        # Its transformer is untrained, so no box reaches the default score_thr.
        config.model.test_cfg.update(score_thr=0.0, max_per_img=4)
    if noise_seed is not None:
        perturb_weights(dict(model.named_parameters()), noise_seed)
    write_mmdetection_model(
        path,
        config=config.to_dict(),
        weights=model.state_dict(),
        classes=config.classes,
        training={},
    )
    shutil.copytree(STORED_MODEL / "encoder", path / "encoder")
    return read_model(path)


def _evaluate_scores(
    model: ModelDirectory, names: Sequence[str], threshold: float
) -> dict[str, Bands]:
    datasets = read_evaluation_sets(INLIER_SOURCE, [OUTLIER_SOURCE], model.classes)
    predictor = Predictor(model, names, fit_on=FIT_SOURCE, refit=True)
    inliers, outliers = predict_datasets(
        predictor, datasets, model.path.parent, confidence_threshold=threshold
    )
    bands = {}
    for name in names:
        result = evaluate(inliers, [outliers], score=name, confidence_cut=threshold)
        (ood_metrics,) = result["outliers"].values()
        metrics = {
            "map": result["map"],
            "ap50": result["ap50"],
            "auroc": ood_metrics["auroc"],
            "fpr95": ood_metrics["fpr95"],
        }
        # mAP does not depend on the score, so one score carries its bands.
        tolerances = _OOD_TOLERANCES | (_DETECTION_TOLERANCES if name == "energy" else {})
        bands[name] = {
            metric: create_band(metrics[metric], tolerance)
            for metric, tolerance in tolerances.items()
        }
        # The metrics depend on ranks alone, but a stored threshold depends on the values.
        for role, file in (("inlier", inliers), ("outlier", outliers)):
            boxes = read_scored_boxes(file, name)
            values = boxes.outlier_score[boxes.objectness >= threshold].astype(np.float64)
            bands[name][f"{role}_mean_and_std"] = create_band(
                [values.mean(), values.std()], _RELATIVE_TOLERANCE * values.std()
            )
    return bands
