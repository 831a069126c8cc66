"""The implementations of `BoxSource`: a detector's boxes in files, and a dataset's labels."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ffs_mmdet.backends import NO_DETECTOR
from ffs_mmdet.datasets.class_matching import match_class_names
from ffs_mmdet.datasets.image_io import read_size
from ffs_mmdet.evaluation.box_files import NO_FRAME, YOLO_NAMES_FILE, read_boxes
from ffs_mmdet.evaluation.calibration import UNLABELED_CONFIDENCE_THRESHOLD
from ffs_mmdet.evaluation.coco_images import locate_coco_images
from ffs_mmdet.evaluation.external_boxes import make_no_match_error, match_images
from ffs_mmdet.evaluation.matching import compute_iou
from ffs_mmdet.storage.class_numbering import read_class_numbering
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.backend import BoxSource
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, BoxPredictions
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets, ImageRecord, ImageSize, Role
from ffs_mmdet.utils.errors import InputError

# With a wrong numbering, nearly every box on a labeled object has another class than the object.
_MIN_CLASS_AGREEMENT, _MIN_COMPARED_OBJECTS, _MAX_COMPARED_IMAGES = 0.2, 20, 200
_MIN_MATCH_IOU = 0.5
_MAX_LISTED_CLASSES = 10
_logger = logging.getLogger(__name__)


class FileBoxes:
    """The boxes at `path`, matched to the model's classes and to `image_paths`.

    Args:
        datasets: those of the images, if any, which may state the ids of COCO results.
    """

    def __init__(
        self,
        path: Path,
        model: ModelDirectory,
        image_paths: Sequence[Path],
        datasets: Iterable[Dataset] = (),
    ) -> None:
        self._file = file = read_boxes(path)
        self._classes, self.has_confidence = model.classes, file.has_confidence
        coco_images = locate_coco_images(file, image_paths, datasets)
        matches = match_images(file, image_paths, coco_images)
        self._listed_paths = {image_paths[index] for index in matches[matches >= 0]}
        if file.file_names and not self._listed_paths:
            raise make_no_match_error(file, image_paths[0])
        unlisted_count = len(image_paths) - len(self._listed_paths)
        if unlisted_count and (matches < 0).any():
            _logger.warning(
                f"{path}: has no boxes for {unlisted_count} of the {len(image_paths)} inputs, and "
                f"names {(matches < 0).sum()} other images, such as "
                f"{file.file_names[matches.argmin()]!r}."
            )
        if len(file.boxes) and not file.is_yolo and file.boxes.box.max() <= 1:
            raise InputError(f"{path}: every bbox is within 0 to 1, but must be in pixels")
        path_index = matches[file.boxes.image_index]
        labels = self._resolve_labels(model, coco_images.names_by_id)[file.boxes.label]
        rows = np.flatnonzero((path_index >= 0) & (labels != UNKNOWN_LABEL))
        rows = rows[np.lexsort((-file.boxes.confidence[rows], file.frames[rows], path_index[rows]))]
        self._boxes = replace(file.boxes, label=labels).keep_columns()[rows]
        self._frames = file.frames[rows]
        starts = np.searchsorted(path_index[rows], np.arange(len(image_paths) + 1))
        self._row_ranges = {
            path: slice(starts[index], starts[index + 1]) for index, path in enumerate(image_paths)
        }

    @staticmethod
    def for_datasets(
        path: Path, model: ModelDirectory, datasets: EvaluationSets[Dataset]
    ) -> FileBoxes:
        """Also require that the boxes cover each set, and agree with the inliers' labels."""
        paths = dict.fromkeys(image.path for dataset in datasets for image in dataset.images)
        source = FileBoxes(path, model, list(paths), datasets)
        for dataset in datasets:
            is_listed = any(image.path in source._listed_paths for image in dataset.images)
            if not is_listed and dataset.role is not Role.HELD_OUT:
                raise make_no_match_error(source._file, dataset.images[0].path)
        source._validate_classes(datasets.inliers.images)
        return source

    def get_boxes(self, path: Path, size: ImageSize, frame: int | None = None) -> BoxPredictions:
        rows = self._row_ranges[path]
        boxes, frames = self._boxes[rows], self._frames[rows]
        if frame is not None:
            if self._file.is_yolo or (len(frames) and frames[0] == NO_FRAME):
                raise InputError(
                    f"{self._file.path}: {path} has several frames, so its boxes must be JSON with "
                    "the key `frame`"
                )
            boxes = boxes[slice(*np.searchsorted(frames, [frame, frame + 1]))]
        elif len(frames) and frames[0] != frames[-1]:
            raise InputError(f"{self._file.path}: has several frames of the still image {path}")
        if self._file.is_yolo:
            boxes = replace(boxes, box=boxes.box * np.array(size * 2, np.float32))
        validate_overlap(boxes.box, size, f"{self._file.path}, for {path}")
        return replace(boxes, image_index=np.zeros(len(boxes), np.int32))

    def _resolve_labels(self, model: ModelDirectory, coco_names: dict[int, str]) -> np.ndarray:
        """Return the label of each category of the file; UNKNOWN_LABEL if the model lacks it."""
        file, numbering = self._file, read_class_numbering(model)
        names_by_number, key = coco_names or numbering.names_by_id, "category_id"
        remedy = "give each box the name of its class as `category`"
        if file.is_yolo:
            names_by_number, key = dict(enumerate(numbering.names_by_index)), "the class"
            remedy = f"add a {YOLO_NAMES_FILE} with the detector's classes, one per line"
        names = []
        for category in file.categories:
            if isinstance(category, int) and category not in names_by_number:
                raise InputError(
                    f"{file.path}: {key} {category} is not among the dataset's, "
                    f"{min(names_by_number)} to {max(names_by_number)}; {remedy}"
                )
            names.append(category if isinstance(category, str) else names_by_number[category])
        labels = np.array(match_class_names(names, model.classes), np.int32)
        other_names = sorted(names[index] for index in np.flatnonzero(labels == UNKNOWN_LABEL))
        examples = ", ".join(other_names[:_MAX_LISTED_CLASSES])
        if names and len(other_names) == len(names):
            raise InputError(
                f"{file.path}: has classes such as {examples}, and none of the model's "
                f"({', '.join(model.classes)})"
            )
        if other_names:
            skipped_count = (labels[file.boxes.label] == UNKNOWN_LABEL).sum()
            _logger.warning(
                f"{file.path}: skipped {skipped_count} boxes of "
                f"{len(other_names)} classes that the model lacks, such as {examples}."
            )
        return labels

    def _validate_classes(self, images: Sequence[ImageRecord]) -> None:
        """Refuse class numbers that are not the dataset's, by the best box on each object."""
        if all(isinstance(category, str) for category in self._file.categories):
            return
        agreements = []
        for image in images[:_MAX_COMPARED_IMAGES]:
            boxes = self.get_boxes(image.path, read_size(image.path, image.size))
            for annotation, box in zip(image.annotations, image.boxes, strict=True):
                labels = boxes.label[compute_iou(boxes.box, box[None]) >= _MIN_MATCH_IOU]
                if len(labels) and annotation.name in self._classes:
                    agreements.append(self._classes[labels[0]] == annotation.name)
        if len(agreements) >= _MIN_COMPARED_OBJECTS and np.mean(agreements) < _MIN_CLASS_AGREEMENT:
            raise InputError(
                f"{self._file.path}: only {sum(agreements)} of {len(agreements)} boxes on labeled "
                "objects have the object's class, so the classes are numbered differently from "
                f"the dataset's. Name them, by `category` in JSON or by a {YOLO_NAMES_FILE}"
            )


class GroundTruthBoxes:
    """The labeled objects of `datasets`, as a perfect detector would report them."""

    has_confidence = False

    def __init__(self, datasets: Iterable[Dataset], classes: Sequence[str]) -> None:
        self._images = {image.path: image for dataset in datasets for image in dataset.images}
        self._labels = {name: label for label, name in enumerate(classes)}

    def get_boxes(self, path: Path, size: ImageSize, frame: int | None = None) -> BoxPredictions:
        image = self._images[path]
        # A detector would give a held-out object some known class, which the verifier ignores.
        labels = [self._labels.get(annotation.name, 0) for annotation in image.annotations]
        boxes = BoxPredictions(
            box=image.boxes,
            label=np.array(labels, np.int32),
            confidence=np.ones(len(labels), np.float32),
        )
        return boxes[np.array([not annotation.crowd for annotation in image.annotations], bool)]


def choose_calibration_boxes(
    model: ModelDirectory, datasets: EvaluationSets[Dataset], boxes: Path | None
) -> BoxSource | None:
    """Return `boxes`; else None for the model's detector; else the ground truth."""
    if boxes:
        return FileBoxes.for_datasets(boxes, model, datasets)
    if model.backend != NO_DETECTOR:
        return None
    if not any(image.annotations for image in datasets.inliers.images):
        raise InputError(
            f"{datasets.inliers.origin}: has no labels, and the model has no detector; "
            "give your detector's boxes with --boxes PATH"
        )
    _logger.warning(
        "Calibrating on held-out ground-truth boxes, as there is no detector. A detector's boxes "
        "may be accepted at another rate; to calibrate on those, add --boxes PATH."
    )
    return GroundTruthBoxes(datasets, model.classes)


def choose_confidence(confidence: float | None, box_source: BoxSource | None) -> float | None:
    """Without confidences the best-F1 threshold would be 1, which no later box reaches."""
    if confidence is None and box_source and not box_source.has_confidence:
        return UNLABELED_CONFIDENCE_THRESHOLD
    return confidence


def validate_overlap(corners: np.ndarray, size: ImageSize, origin: str) -> None:
    """Refuse a box that lies outside its image, as one of another resolution may."""
    is_outside = ((corners[:, :2] > size) | (corners[:, 2:] < 0)).any(axis=1)
    if is_outside.any():
        box = corners[is_outside][0].astype(float).round(1).tolist()
        raise InputError(
            f"{origin}: the box {box} is outside the image of {size[0]} x {size[1]} pixels"
        )
