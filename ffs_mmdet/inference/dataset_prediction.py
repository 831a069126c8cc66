"""A predictor's boxes and scores on whole datasets, as detections files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ffs_mmdet.evaluation.box_scores import compute_objectness, get_score_column
from ffs_mmdet.evaluation.calibration import compute_detection_thresholds
from ffs_mmdet.evaluation.detection_sets import write_detection_sets
from ffs_mmdet.evaluation.detections import Detections, build_ground_truth
from ffs_mmdet.evaluation.postprocessing import DetectionThresholds, select_detections
from ffs_mmdet.inference.batching import DetectedBatch, decode_images
from ffs_mmdet.inference.predictor import PIXEL_COLUMNS, Predictor
from ffs_mmdet.scores import SCORES
from ffs_mmdet.structures.backend import BoxSource
from ffs_mmdet.structures.boxes import PROPOSAL_COLUMNS, BoxPredictions
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets, Role
from ffs_mmdet.utils.progress import track_progress

# Inlier images wait in memory for the confidence threshold. Past this size they are decoded again.
_MAX_RETAINED_BYTES = 500_000_000

type RowSelector = Callable[[BoxPredictions], np.ndarray]


def predict_datasets(
    predictor: Predictor,
    datasets: EvaluationSets[Dataset],
    output_directory: Path,
    *,
    confidence_threshold: float | None = None,
    score_all_boxes: bool = False,
    box_source: BoxSource | None = None,
) -> EvaluationSets[Detections]:
    """Write one detections file per dataset, with a column for each fitted score.

    A fitted score can take longer than the detector, so it is NaN for boxes that no metric reads.

    Args:
        confidence_threshold: by default the best-F1 threshold on the inliers.
        score_all_boxes: also score the detections below that threshold.
        box_source: replaces the detector.
    """
    predictor.load(detector=box_source is None)  # fitting has its own progress bar
    if predictor.precomputed_names:
        batches = _detect_and_score(
            predictor, datasets, confidence_threshold, score_all_boxes, box_source
        )
    else:
        batches = (
            batch
            for dataset in datasets
            for batch in predictor.detect_in_batches(dataset.images, box_source)
        )
    predictions = (
        boxes.drop_columns("features") for batch in batches for boxes in batch.predictions
    )
    image_count = sum(len(dataset.images) for dataset in datasets)
    return write_detection_sets(
        output_directory,
        datasets,
        track_progress(predictions, image_count, "Detecting"),
        classes=predictor.model.classes,
        model=predictor.model.name,
        score=predictor.score_names[0],
    )


def _detect_and_score(
    predictor: Predictor,
    datasets: EvaluationSets[Dataset],
    confidence_threshold: float | None,
    score_all_boxes: bool,
    box_source: BoxSource | None,
) -> Iterator[DetectedBatch]:
    classes, names = predictor.model.classes, predictor.precomputed_names
    # The threshold is known only after the last inlier image, and RoI features are too large to
    # keep until then. So their scores, which are cheap, are computed for every inlier detection.
    pixel_scores = [name for name in names if PIXEL_COLUMNS.intersection(SCORES[name].needs)]
    feature_scores = [name for name in names if name not in pixel_scores]
    keeps_features = any("features" in SCORES[name].needs for name in pixel_scores)
    inlier_batches, retained_bytes = [], 0
    for batch in predictor.detect_in_batches(datasets.inliers.images, box_source):
        batch = _add_scores(predictor, batch, feature_scores, lambda boxes: ~boxes.proposal)
        retained_bytes += sum(pixels.nbytes for pixels in batch.pixels)
        if not pixel_scores or retained_bytes > _MAX_RETAINED_BYTES:
            batch = batch._replace(pixels=())
        if not keeps_features:
            batch = batch._replace(
                predictions=[boxes.drop_columns("features") for boxes in batch.predictions]
            )
        inlier_batches.append(batch)
    inlier_boxes = [
        boxes.keep_columns(*PROPOSAL_COLUMNS)
        for batch in inlier_batches
        for boxes in batch.predictions
    ]
    labels = {name: label for label, name in enumerate(classes)}
    thresholds = compute_detection_thresholds(
        BoxPredictions.stack_images(inlier_boxes),
        build_ground_truth(datasets.inliers.images, labels),
        class_count=len(classes),
        image_count=len(inlier_boxes),
        confidence=confidence_threshold,
    )
    for dataset in datasets:
        uses_ground_truth = dataset.role in (Role.MIXED, Role.HELD_OUT)
        select_rows = partial(
            _select_evaluated_rows,
            thresholds=thresholds if uses_ground_truth else thresholds.disable_proposals(),
            class_count=len(classes),
            score_all_boxes=score_all_boxes,
        )
        batches: Iterable[DetectedBatch] = inlier_batches
        score_names: Sequence[str] = pixel_scores
        if dataset is not datasets.inliers:
            batches, score_names = predictor.detect_in_batches(dataset.images, box_source), names
        yield from (_add_scores(predictor, batch, score_names, select_rows) for batch in batches)


def _select_evaluated_rows(
    boxes: BoxPredictions,
    *,
    thresholds: DetectionThresholds,
    class_count: int,
    score_all_boxes: bool,
) -> np.ndarray:
    is_evaluated = compute_objectness(boxes, class_count) >= thresholds.confidence
    # The image-level score reads the most confident box, even below the threshold.
    is_evaluated[:1] = True
    is_evaluated |= score_all_boxes
    return select_detections(boxes, thresholds) | (is_evaluated & ~boxes.proposal)


def _add_scores(
    predictor: Predictor, batch: DetectedBatch, score_names: Sequence[str], select_rows: RowSelector
) -> DetectedBatch:
    if not score_names:
        return batch
    masks = [select_rows(boxes) for boxes in batch.predictions]
    selected = [boxes[mask] for boxes, mask in zip(batch.predictions, masks, strict=True)]
    pixels = batch.pixels or decode_images(batch.records)
    scores = predictor.compute_scores(pixels, selected, score_names)
    predictions = []
    for index, (boxes, mask) in enumerate(zip(batch.predictions, masks, strict=True)):
        columns = {}
        for name in score_names:
            column = columns[get_score_column(name)] = np.full(len(boxes), np.nan, np.float32)
            column[mask] = scores[name][index]
        predictions.append(boxes.add_columns(columns))
    return batch._replace(predictions=predictions)
