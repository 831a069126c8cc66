"""A predictor's calibration: computing it, storing it in the model, and looking it up."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ffs_mmdet.datasets import splits
from ffs_mmdet.evaluation.calibration import Calibration, fit_calibration, read_detection_thresholds
from ffs_mmdet.inference.box_sources import choose_calibration_boxes, choose_confidence
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.inference.unseen_images import select_calibration_images
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.encoder_files import copy_encoder
from ffs_mmdet.storage.model_directory import SCORE_STATE_DIRECTORY, ModelDirectory, write_metadata
from ffs_mmdet.storage.model_updates import back_up_calibrations, lock_model
from ffs_mmdet.storage.score_cache import (
    get_cache_file,
    read_cached_calibration,
    write_cached_calibration,
)
from ffs_mmdet.storage.score_state import read_score_state, write_score_state
from ffs_mmdet.structures.datasets import EvaluationSets
from ffs_mmdet.utils.errors import InputError

_logger = logging.getLogger(__name__)


def calibrate_predictor(
    predictor: Predictor,
    source: str,
    acceptance: float,
    confidence: float | None = None,
    boxes: Path | None = None,
) -> Calibration:
    """Calibrate the first score on the images of `source`.

    Args:
        confidence: by default the model's confidence threshold, if it has one. With `boxes`,
            whose confidences may be another detector's, it is chosen again.
        boxes: a file or directory that replaces the detector.
    """
    model = predictor.model
    dataset = splits.read_calibration_set(source, model.classes)
    unseen = select_calibration_images(predictor, dataset)
    if not unseen.images:
        raise InputError(
            f"{dataset.origin}: the model was trained on all its images, or on near-duplicates"
        )
    box_source = choose_calibration_boxes(model, EvaluationSets(unseen), boxes)
    if confidence is None and model.calibration and not (predictor.weights_changed or boxes):
        confidence = model.calibration.confidence_cut
    confidence = choose_confidence(confidence, box_source)
    with TemporaryDirectory() as temporary_directory:
        files = predict_datasets(
            predictor,
            EvaluationSets(unseen),
            Path(temporary_directory),
            confidence_threshold=confidence,
            box_source=box_source,
        )
        thresholds = read_detection_thresholds(files.inliers, confidence)
        return fit_calibration(files.inliers, acceptance=acceptance, thresholds=thresholds)


def store_in_model(predictor: Predictor, *calibrations: Calibration) -> None:
    """Store the predictor's fitted scores and `calibrations`, of which the first is the default."""
    states = predictor.score_states
    refitted_names = [name for name in states if not predictor.uses_stored_state(name)]
    with lock_model(predictor.model) as model:
        _require_unchanged(predictor, model)
        if model.calibration:
            back_up_calibrations(model, [model.get_score_file(name) for name in refitted_names])
        model = model.remove_calibrations(*refitted_names)
        if predictor.weights_changed:
            model = replace(model.remove_calibrations(*model.calibrations), score_checksums={})
            for file in (model.path / SCORE_STATE_DIRECTORY).glob("*.safetensors"):
                file.unlink()
        needs_encoder = any("embeddings" in SCORES[name].needs for name in predictor.score_names)
        if needs_encoder and not model.encoder_directory.exists():
            copy_encoder(predictor.encoder_directory, model.encoder_directory)
        for name in refitted_names:
            model.add_training_signatures(states[name].image_signatures)
            write_score_state(model.get_score_file(name), states[name])
        checksums = {name: state.checksum for name, state in states.items()}
        model = replace(
            model.add_calibrations(*calibrations) if calibrations else model,
            weights_checksum=predictor.weights_checksum,
            score_checksums={**model.score_checksums, **checksums},
        )
        write_metadata(model, model.path)


def _require_unchanged(predictor: Predictor, current_model: ModelDirectory) -> None:
    """Refuse to store a threshold for other weights or scores than it was computed with."""
    has_other_scores = any(
        read_score_state(current_model.get_score_file(name)).checksum != state.checksum
        for name, state in predictor.score_states.items()
        if predictor.uses_stored_state(name)
    )
    if has_other_scores or current_model.compute_weights_checksum() != predictor.weights_checksum:
        raise InputError(f"{current_model.path}: was replaced during calibration; run it again")


def find_stored_calibration(predictor: Predictor) -> Calibration | None:
    """Return the model's calibration of the first score, if it was made with the same state."""
    model, score_name = predictor.model, predictor.score_names[0]
    if predictor.weights_changed or score_name not in model.calibrations:
        return None
    if score_name in predictor.fitted_names:
        if not predictor.uses_stored_state(score_name):
            return None
        checksum = predictor.score_states[score_name].checksum
        if model.score_checksums.get(score_name, checksum) != checksum:
            return None
    return model.calibrations[score_name]


def load_calibration(predictor: Predictor) -> Calibration:
    """Return the stored calibration of the first score.

    Without one, the score is calibrated into the cache: on the model's validation set, at the
    default score's acceptance rate.
    """
    model, score_name = predictor.model, predictor.score_names[0]
    if stored_calibration := find_stored_calibration(predictor):
        return stored_calibration
    message = (
        f"{model.path}: has no threshold for {score_name}; "
        f"run `ffs calibrate {model.path} INLIERS --score {score_name}`"
    )
    if predictor.weights_changed:
        raise InputError(f"{message}. Its weights have changed since it was calibrated")
    if not (model.validation_source and model.calibration):
        raise InputError(message)
    try:
        state = predictor.score_states.get(score_name)
        acceptance = model.calibrations.get(score_name, model.calibration).acceptance
        inputs = (state and state.checksum, model.validation_source, model.calibration, acceptance)
        cache_file = get_cache_file(
            score_name, [predictor.describe_inputs(score_name), inputs], ".json"
        )
        if cache_file.is_file():
            return read_cached_calibration(cache_file)
        _logger.info(f"Calibrating {score_name} on {model.validation_source}")
        calibration = calibrate_predictor(predictor, model.validation_source, acceptance)
    except InputError as error:
        raise InputError(f"{message}. {error}") from error
    write_cached_calibration(cache_file, calibration)
    return calibration
