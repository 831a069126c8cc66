"""The metrics of one complete demo training.

Training amplifies rounding, so its tolerances come from runs that differ in rounding alone.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from mmengine.config import Config

from benchmarks.regression import load_demo_config
from benchmarks.regression.bands import Band, create_band
from ffs_mmdet.datasets.splits import read_evaluation_sets
from ffs_mmdet.engine.runner import build_runner
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import read_model

TRAINED_METHOD = "ffs"
# Each of these `speedups` rounds differently.
_SPEEDUP_VARIANTS = (
    {"default": True},
    {"default": False},
    {"fused_convolutions": False},
    {"channels_last": False},
    {"roi_align": False},
    {"sparse_rpn": False},
)
# In percentage points. Six runs can lie close together by chance.
_MIN_TOLERANCES = {"map": 6.0, "ap50": 3.0, "auroc": 15.0}
_STANDARD_DEVIATIONS = 5


def measure_training(config: Config) -> dict[str, Band]:
    test_set = config.test_dataloader.dataset
    no_validation = dict.fromkeys(("val_cfg", "val_dataloader", "val_evaluator"))
    with TemporaryDirectory() as directory:
        run = {"work_dir": directory, "experiment_name": Path(directory).name, "log_level": "ERROR"}
        build_runner({**config.to_dict(), **no_validation, **run}).train()
        model = read_model(directory)
        datasets = read_evaluation_sets(test_set.inliers, test_set.outliers, model.classes)
        inliers, outliers = predict_datasets(Predictor(model), datasets, Path(directory))
        result = evaluate(inliers, [outliers])
    (ood_metrics,) = result["outliers"].values()
    metrics = {"map": result["map"], "ap50": result["ap50"], "auroc": ood_metrics["auroc"]}
    return {
        name: create_band(metrics[name], min_tolerance)
        for name, min_tolerance in _MIN_TOLERANCES.items()
    }


def estimate_training_bands() -> dict[str, Band]:
    config, runs = load_demo_config(TRAINED_METHOD), []
    for config.speedups in _SPEEDUP_VARIANTS:
        runs.append(measure_training(config))
    bands = {}
    for name, min_tolerance in _MIN_TOLERANCES.items():
        values = np.array([run[name]["value"] for run in runs])
        tolerance = max(_STANDARD_DEVIATIONS * values.std(ddof=1), min_tolerance)
        bands[name] = create_band(values.mean(), tolerance)
    return bands
