"""The last step of `ffs fit`, `ffs train` and `mim train`: calibration on the validation set."""

import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ffs_mmdet.api.evaluation import add_held_out_results
from ffs_mmdet.evaluation import protocols
from ffs_mmdet.evaluation.calibration import fit_calibration, read_detection_thresholds
from ffs_mmdet.evaluation.results import AveragePrecision, EvaluationResult
from ffs_mmdet.inference.box_sources import GroundTruthBoxes, choose_confidence
from ffs_mmdet.inference.calibration import store_in_model
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.inference.unseen_images import (
    exclude_exact_training_images,
    select_calibration_images,
)
from ffs_mmdet.storage.model_directory import METRICS_FILE
from ffs_mmdet.structures.backend import BoxSource
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets
from ffs_mmdet.utils.errors import NothingToScoreError
from ffs_mmdet.utils.files import write_json

_logger = logging.getLogger(__name__)


def calibrate_and_evaluate(
    predictor: Predictor,
    datasets: EvaluationSets[Dataset],
    protocol: str = "A",
    *,
    evaluate_whole_split: bool = False,
    box_source: BoxSource | None = None,
    confidence: float | None = None,
) -> EvaluationResult:
    """Store a calibration for each score, with the first as the default, and `metrics.json`.

    Args:
        evaluate_whole_split: keep near-duplicates in the metrics, as a published split requires.
        box_source: replaces the detector.
        confidence: by default the best-F1 threshold.

    Raises:
        NothingToScoreError: no box on an image that was not trained on is left to calibrate on.
    """
    inliers = select_calibration_images(predictor, datasets.inliers)
    if not inliers.images:
        raise NothingToScoreError(f"{inliers.origin}: the model was trained on all its images")
    whole_split = exclude_exact_training_images(predictor, datasets.inliers)
    datasets = EvaluationSets(inliers, datasets.outliers)
    confidence = choose_confidence(confidence, box_source)
    predict_sets = partial(
        predict_datasets, predictor, confidence_threshold=confidence, box_source=box_source
    )
    with TemporaryDirectory() as temporary_directory:
        files = predict_sets(datasets, Path(temporary_directory))
        thresholds = read_detection_thresholds(files.inliers, confidence)
        calibrations = [
            fit_calibration(files.inliers, score=name, thresholds=thresholds)
            for name in predictor.score_names
        ]
        store_in_model(predictor, *calibrations)
        if evaluate_whole_split and len(whole_split.images) > len(inliers.images):
            datasets = EvaluationSets(whole_split, datasets.outliers)
            files = predict_sets(datasets, Path(temporary_directory, "whole"))
        try:
            result = protocols.evaluate(
                files.inliers, files.outliers, protocol=protocol, confidence_cut=confidence
            )
        except NothingToScoreError as error:
            _logger.warning(str(error))
            result = protocols.evaluate(files.inliers)
        if isinstance(box_source, GroundTruthBoxes):
            # These would measure the labels against themselves.
            for key in AveragePrecision.__annotations__:
                del result[key]  # type: ignore[misc]
        else:
            add_held_out_results(result, files, confidence)
    write_json(predictor.model.path / METRICS_FILE, result)
    return {**result, "calibration": calibrations[0].to_dict()}
