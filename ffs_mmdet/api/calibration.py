"""Setting a model's threshold."""

from pathlib import Path

from ffs_mmdet.datasets.sources import resolve_cli_path
from ffs_mmdet.evaluation.calibration import (
    Calibration,
    count_required_boxes,
    normalize_acceptance,
    validate_confidence,
)
from ffs_mmdet.evaluation.ood_metrics import ACCEPTANCE
from ffs_mmdet.inference.calibration import calibrate_predictor, store_in_model
from ffs_mmdet.inference.predictor import Predictor, needs_detector
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.storage.model_updates import require_writable, restore_calibrations
from ffs_mmdet.utils.errors import InputError


def calibrate(
    model: Path | str,
    inliers: Path | str,
    *,
    score: str | None = None,
    acceptance: float | None = None,
    confidence: float | None = None,
    fit_on: Path | str | None = None,
    boxes: Path | str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
) -> Calibration:
    """Store in the model the threshold that accepts the fraction `acceptance` of known objects.

    Args:
        inliers: a dataset, or a directory of images, with known objects only.
        score: becomes the model's default. The thresholds of other scores are kept.
        acceptance: by default the model's is kept; 0.95 if it has none.
        confidence: the lowest confidence of a reported box. By default the model's is kept,
            or chosen again for `boxes`.
        fit_on: a labeled dataset to fit the score on, in place of the training data.
        boxes, device, batch_size: as for `predict`. Without `boxes`, a model that has no detector
            is calibrated on the ground-truth boxes.
    """
    acceptance = None if acceptance is None else normalize_acceptance(acceptance)
    validate_confidence(confidence)
    predictor = load_predictor(
        model, score, fit_on, external_boxes=bool(boxes), device=device, batch_size=batch_size
    )
    directory = predictor.model
    require_writable(directory)
    if acceptance is None:
        previous = directory.calibrations.get(predictor.score_names[0], directory.calibration)
        acceptance = previous.acceptance if previous else ACCEPTANCE
    calibration = calibrate_predictor(
        predictor, resolve_cli_path(inliers), acceptance, confidence, Path(boxes) if boxes else None
    )
    if calibration.boxes < (required_count := count_required_boxes(acceptance)):
        raise InputError(
            f"{inliers}: has {calibration.boxes} boxes, and an acceptance of {acceptance:g} needs "
            f"{required_count} or more. The model is unchanged"
        )
    store_in_model(predictor, calibration)
    return calibration


def restore_calibration(model: Path | str) -> Calibration | None:
    """Undo the last `calibrate`, and return the calibration that is the default again."""
    return restore_calibrations(read_model(model)).calibration


def load_predictor(
    model: Path | str,
    score: str | None,
    fit_on: Path | str | None = None,
    *,
    external_boxes: bool = False,
    device: str | None = None,
    batch_size: int | None = None,
) -> Predictor:
    """Build a predictor from the arguments that the API's functions share.

    Args:
        external_boxes: the boxes will be another detector's. The score is then the verifier,
            unless the model's default score also works on those.
    """
    directory = read_model(model)
    if external_boxes and needs_detector(score or directory.default_score):
        if score:
            raise InputError(
                f"the score {score} needs the model's detector; on given boxes, use the verifier"
            )
        score = "verifier"
    source = resolve_cli_path(fit_on) if fit_on else None
    return Predictor(
        directory, [score] if score else [], fit_on=source, device=device, batch_size=batch_size
    )
