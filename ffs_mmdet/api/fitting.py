"""From a labeled dataset to a calibrated verifier, for a detector that the user already has."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ffs_mmdet.api.finalization import calibrate_and_evaluate
from ffs_mmdet.api.model_output import lock_work_dir, move_to_output, validate_output
from ffs_mmdet.api.training_data import name_part, prepare_training_data
from ffs_mmdet.backends import HUGGING_FACE, NO_DETECTOR
from ffs_mmdet.datasets.partitioning import cache_splits
from ffs_mmdet.datasets.sources import locate_source, resolve_cli_path
from ffs_mmdet.evaluation.calibration import validate_confidence
from ffs_mmdet.evaluation.results import EvaluationResult
from ffs_mmdet.inference.box_sources import choose_calibration_boxes
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.class_numbering import (
    NUMBERING_FILE,
    ClassNumbering,
    write_class_numbering,
)
from ffs_mmdet.storage.model_directory import ModelDirectory, create_model, write_metadata
from ffs_mmdet.structures.datasets import EvaluationSets
from ffs_mmdet.utils.errors import require_positive


@cache_splits()
def fit(
    data: Path | str,
    out: Path | str,
    *,
    detector: Path | str | None = None,
    boxes: Path | str | None = None,
    hold_out: Sequence[str] = (),
    confidence: float | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    overwrite: bool = False,
) -> EvaluationResult:
    """Write a model directory with a calibrated verifier to `out`, and return its metrics.

    The verifier is fitted on the training part of `data`, and calibrated on the validation part:
    on `boxes`, else on the boxes of `detector`, else on the ground-truth boxes. The result of the
    last has no mAP.

    Args:
        data, hold_out, overwrite: as for `train`.
        detector: "hf://NAME", "hf://NAME@REVISION" or a local directory, of a Hugging Face
            detector. It is copied into the model, and reports only the model's classes.
        confidence: the lowest confidence of a reported box; by default the best-F1 threshold.
        boxes, device, batch_size: as for `predict`.
    """
    from ffs_mmdet.utils.device import resolve_device

    out, device = Path(out).resolve(), resolve_device(device)
    require_positive(batch_size=batch_size)
    validate_confidence(confidence)
    validate_output(out, overwrite=overwrite)
    source = locate_source(resolve_cli_path(data))
    classes, parts = prepare_training_data(source, hold_out)
    numbering = ClassNumbering.from_datasets(list(parts.values()))
    category_ids = {name: number for number, name in numbering.names_by_id.items()}
    datasets = EvaluationSets(parts["val"], [parts["held-out"]] if hold_out else [])
    with (
        lock_work_dir(out) as work_dir,
        TemporaryDirectory(prefix="fit-", dir=work_dir) as temporary_directory,
    ):
        model = ModelDirectory(
            path=Path(temporary_directory, out.name),
            backend=NO_DETECTOR,
            backend_files=(NUMBERING_FILE,),
            classes=tuple(classes),
            category_ids=tuple(category_ids[name] for name in classes),
            method_score="verifier",
            training_sources=(name_part(source, "train"),),
            validation_source=name_part(source, "val"),
        )
        with create_model(model) as directory:
            write_class_numbering(numbering, directory)
        if detector:
            model = _add_detector(model, str(detector))
        box_source = choose_calibration_boxes(model, datasets, Path(boxes) if boxes else None)
        predictor = Predictor(model, refit=True, device=device, batch_size=batch_size)
        predictor.load(detector=box_source is None)
        result = calibrate_and_evaluate(
            predictor, datasets, box_source=box_source, confidence=confidence
        )
        move_to_output(model.path, out, work_dir)
    return result


def _add_detector(model: ModelDirectory, detector: str) -> ModelDirectory:
    from ffs_mmdet.backends import huggingface

    origin = huggingface.copy_detector(detector, model.classes, model.path)
    model = replace(
        model,
        backend=HUGGING_FACE,
        backend_files=(*model.backend_files, *huggingface.FILE_NAMES),
        training={"imported_from": origin},
    )
    write_metadata(model, model.path)
    return model
