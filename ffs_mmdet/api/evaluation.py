"""A model, or any detector's boxes, against inliers and outliers."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ffs_mmdet.api.calibration import load_predictor
from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.sources import locate_source, resolve_cli_path
from ffs_mmdet.evaluation import external_boxes, protocols
from ffs_mmdet.evaluation.box_files import read_box_file
from ffs_mmdet.evaluation.calibration import Calibration, validate_confidence
from ffs_mmdet.evaluation.detection_sets import write_detection_sets
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.open_set import match_open_set
from ffs_mmdet.evaluation.results import EvaluationResult
from ffs_mmdet.inference.box_sources import FileBoxes
from ffs_mmdet.inference.dataset_prediction import predict_datasets
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.inference.unseen_images import exclude_training_images
from ffs_mmdet.scores import SCORES
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets, Role
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.outputs import mark_outputs

type Sources = Sequence[Path | str] | Path | str

_logger = logging.getLogger(__name__)


def evaluate(
    model: Path | str,
    inliers: Path | str,
    outliers: Sources = (),
    *,
    mixed: Sources = (),
    score: str | None = None,
    protocol: str = "A",
    fit_on: Path | str | None = None,
    out: Path | str | None = None,
    boxes: Path | str | None = None,
    confidence: float | None = None,
    device: str | None = None,
    batch_size: int | None = None,
) -> EvaluationResult:
    """Compute mAP on the inliers, and the outlier metrics against each other set.

    Args:
        model: a model directory, a work dir, or a JSON file of boxes.
        mixed: labeled images of known and unknown objects, for the metrics that use ground truth.
        score: by default the one that the model was last calibrated with.
        fit_on: a labeled dataset to fit the score on, in place of the training data.
        out: a directory for the detections files, and a gallery of each mixed set's mistakes.
        confidence: replaces the best-F1 confidence threshold of protocol A.
        boxes, device, batch_size: as for `predict`.
    """
    validate_confidence(confidence)
    protocol = protocols.normalize_protocol(protocol)
    score = SCORES.resolve_name(score) if score else None
    sources = EvaluationSets(resolve_cli_path(inliers), _resolve_all(outliers), _resolve_all(mixed))
    with TemporaryDirectory() as temporary_directory:
        output_directory = Path(out or temporary_directory)
        if Path(model).suffix.lower() == ".json":
            if boxes:
                raise InputError(f"{model}: is a file of boxes; --boxes needs a model directory")
            datasets, files = _convert_external_boxes(Path(model), sources, score, output_directory)
        else:
            predictor = load_predictor(
                model,
                score,
                fit_on,
                external_boxes=bool(boxes),
                device=device,
                batch_size=batch_size,
            )
            datasets = _read_datasets(sources, predictor.model.classes)
            box_source = None
            if boxes:
                box_source = FileBoxes.for_datasets(Path(boxes), predictor.model, datasets)
            datasets = datasets.map(lambda dataset: select_test_images(predictor, dataset))
            files = predict_datasets(
                predictor,
                datasets,
                output_directory,
                confidence_threshold=confidence,
                score_all_boxes=protocol == "B",
                box_source=box_source,
            )
        result = protocols.evaluate(
            files.inliers,
            [*files.outliers, *files.mixed],
            protocol=protocol,
            confidence_cut=confidence,
        )
        add_held_out_results(result, files, confidence)
        if out:
            for dataset, file in zip(datasets.mixed, files.mixed, strict=True):
                calibration = Calibration(**result["mixed"][dataset.name]["calibration"])
                _draw_mistakes(dataset, file, calibration)
    return result


def add_held_out_results(
    result: EvaluationResult, files: EvaluationSets[Detections], confidence: float | None = None
) -> None:
    """Add recall and precision on held-out classes. FPR95 ignores objects that get no box."""
    for file in (file for file in files.outliers if file.metadata.is_held_out):
        mixed_result = protocols.evaluate_with_ground_truth(files.inliers, file, None, confidence)
        result.setdefault("mixed", {})[file.metadata.data] = mixed_result


def select_test_images(predictor: Predictor, dataset: Dataset) -> Dataset:
    """Exclude training images from a set with known objects, unless that would leave none."""
    if dataset.role not in (Role.INLIERS, Role.MIXED):
        return dataset
    if (unseen := exclude_training_images(predictor, dataset)).images:
        return unseen
    _logger.warning(f"The model was trained on all of {dataset.name}, so this is no test result.")
    return dataset


def _resolve_all(sources: Sources) -> list[str]:
    return list(map(resolve_cli_path, [sources] if isinstance(sources, Path | str) else sources))


def _read_datasets(sources: EvaluationSets[str], classes: Sequence[str]) -> EvaluationSets[Dataset]:
    return splits.read_evaluation_sets(sources.inliers, sources.outliers, classes, sources.mixed)


def _convert_external_boxes(
    file: Path, sources: EvaluationSets[str], score: str | None, output_directory: Path
) -> tuple[EvaluationSets[Dataset], EvaluationSets[Detections]]:
    box_file = read_box_file(file)
    classes = external_boxes.collect_classes(box_file, locate_source(sources.inliers).read())
    datasets = _read_datasets(sources, classes)
    score = external_boxes.choose_score(box_file, score)
    predictions = external_boxes.convert_boxes(box_file, datasets, score)
    return datasets, write_detection_sets(
        output_directory, datasets, predictions, classes=classes, model=file.stem, score=score
    )


def _draw_mistakes(dataset: Dataset, file: Detections, calibration: Calibration) -> None:
    from ffs_mmdet.visualization.gallery import draw_gallery

    title = f"The worst mistakes of {calibration.score} on {dataset.name}"
    gallery_file = file.path.with_suffix(".png")
    matches, classes = match_open_set(file, calibration), file.metadata.classes
    draw_gallery(matches, dataset.images, classes, title, gallery_file)
    mark_outputs(gallery_file)
