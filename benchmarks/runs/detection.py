"""A trained run's detections files, and for the leaderboard its fitted scores."""

import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.records import FILE_LIST, EvaluationPlan
from benchmarks.runs.subsampling import sample_evenly
from ffs_mmdet.inference.calibration import store_in_model
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.feature_cache import caches_predictions
from ffs_mmdet.storage.mmdetection_config import has_frozen_encoder, read_config
from ffs_mmdet.storage.model_directory import (
    ENCODER_DIRECTORY,
    SCORE_STATE_DIRECTORY,
    ModelDirectory,
)
from ffs_mmdet.utils.errors import NothingToScoreError
from ffs_mmdet.utils.files import write_atomically, write_json


def write_run_detections(
    model: ModelDirectory, evaluation: EvaluationPlan, output_directory: Path
) -> None:
    datasets, predictor = read_planned_sets(evaluation), Predictor(model, refit=True)
    # All runs read the same images, so they share DINOv2's tokens and embeddings.
    with caches_predictions.set(True), write_atomically(output_directory) as temporary_directory:
        if evaluation["scores"]:
            predictor = _fit_scores(predictor, evaluation)
        files = predict_datasets(predictor, datasets, temporary_directory)
        write_json(temporary_directory / FILE_LIST, [file.path.name for file in files])


def _fit_scores(plain_predictor: Predictor, evaluation: EvaluationPlan) -> Predictor:
    """Return `plain_predictor` if the model detects no object to fit on; the tables report that."""
    model = plain_predictor.model
    # The trials of a tuning run must not replace the scores of a run that shares its model.
    stores_scores = not evaluation["tuning"]
    if stores_scores:
        shutil.rmtree(model.path / SCORE_STATE_DIRECTORY, ignore_errors=True)
        # A verifier's stored encoder would take precedence over the planned one.
        if not has_frozen_encoder(read_config(model.path)["model"]):
            shutil.rmtree(model.path / ENCODER_DIRECTORY, ignore_errors=True)
    score_names = [model.method_score, *evaluation["scores"]]
    predictor = Predictor(model, score_names, refit=True, backend=plain_predictor.backend)
    if image_count := evaluation.get("image_count"):
        sample = predictor.training_sample
        sample.datasets = [
            replace(dataset, images=sample_evenly(dataset.images, image_count))
            for dataset in sample.datasets
        ]
    try:
        predictor.load()
    except NothingToScoreError:
        return plain_predictor
    if stores_scores:
        store_in_model(predictor)
    return predictor
