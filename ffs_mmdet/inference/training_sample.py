"""A sample of a model's training objects, on which scores are fitted."""

import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.image_signatures import read_signatures
from ffs_mmdet.datasets.near_duplicates import select_distinct_images
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.evaluation.detections import build_ground_truth
from ffs_mmdet.evaluation.matching import match_boxes, select_best_per_object
from ffs_mmdet.inference.batching import decode_images, detect_in_batches
from ffs_mmdet.scores import Arrays
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.backend import (
    DetectorBackend,
    FlowState,
    HasClassifier,
    HasFlow,
    HasShortcuts,
)
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import Dataset, ImageRecord
from ffs_mmdet.structures.image_signatures import ImageSignature
from ffs_mmdet.utils.errors import InputError, NothingToScoreError
from ffs_mmdet.utils.progress import track_progress

# These bound the fitting time and the size of the stored state on a large dataset.
MAX_OBJECTS, MIN_OBJECTS_PER_CLASS, MAX_OBJECTS_PER_CLASS = 6000, 4, 500
MAX_ATTACKED_IMAGES = 400
# Of those, a class embeds this many, or its part of the total if that is more.
EMBEDDED_PER_CLASS, EMBEDDED_TOTAL = 100, 1000

type BoxEncoder = Callable[[Iterable[np.ndarray], Iterable[np.ndarray]], np.ndarray]


def thin_annotations(images: Sequence[ImageRecord], limit: int) -> list[ImageRecord]:
    """Keep at most `limit` annotations per class, evenly spaced, and drop the emptied images."""
    totals = Counter(annotation.name for image in images for annotation in image.annotations)
    counts, thinned = Counter[str](), []
    for image in images:
        annotations = []
        for annotation in image.annotations:
            # This holds for the indices at which index * limit / total passes an integer.
            if counts[annotation.name] * limit % totals[annotation.name] < limit:
                annotations.append(annotation)
            counts[annotation.name] += 1
        if annotations:
            thinned.append(replace(image, annotations=tuple(annotations)))
    return thinned


class TrainingSample:
    """Implements `scores.TrainingData`.

    Args:
        get_backend: called only if a score needs the detector.
        embed_boxes: maps images and their boxes to embeddings.
        source: replaces the model's `training_sources`.
    """

    def __init__(
        self,
        model: ModelDirectory,
        get_backend: Callable[[], DetectorBackend],
        embed_boxes: BoxEncoder,
        source: str | None = None,
        *,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.device, self._batch_size = device, batch_size
        self._model, self._source = model, source
        self._get_backend, self._embed_boxes = get_backend, embed_boxes
        self._labels = {name: label for label, name in enumerate(model.classes)}
        self._sampled_paths: set[Path] = set()  # empty unless a score has needed the images

    def read_untrained_signatures(self) -> frozenset[ImageSignature]:
        """Return the images sampled so far that the model does not record as trained on.

        Without `source` there can be some too, since `DATA:@train` is recomputed from the data.
        """
        digests = self._model.read_training_digests()
        signatures = read_signatures(self._sampled_paths)
        return frozenset(signature for signature in signatures if signature.digest not in digests)

    @cached_property
    def datasets(self) -> list[Dataset]:
        model = self._model
        if source := self._source:
            source = source if locate_source(source).split else f"{source}:@train"
            return [splits.read_inlier_set(source, model.classes)]
        try:
            if not model.training_sources:
                raise InputError("the model names no training data")
            return [splits.read_inlier_set(name, model.classes) for name in model.training_sources]
        except InputError as error:
            raise InputError(
                f"{model.path}: this score is fitted on the model's training data, which cannot "
                f"be read; name it with --fit-on DATA. The cause: {error}"
            ) from error

    @cached_property
    def images(self) -> list[ImageRecord]:
        """The sampled images, with all their annotations."""
        return [image for image, _ in self._samples]

    @property
    def sampled_images(self) -> list[ImageRecord]:
        """The same images with only the sampled annotations."""
        return [sampled_objects for _, sampled_objects in self._samples]

    @cached_property
    def embedded_images(self) -> list[ImageRecord]:
        """`sampled_images` with only the annotations that are the rows of `objects`."""
        limit = max(EMBEDDED_PER_CLASS, EMBEDDED_TOTAL // len(self._labels))
        return thin_annotations(self.sampled_images, limit)

    @cached_property
    def boxes(self) -> Arrays:
        columns = BoxPredictions.concatenate(self._correct_detections).to_columns()
        if "logits" in columns:
            columns["logits"] = columns["logits"][:, : len(self._labels)]
        return columns

    @cached_property
    def objects(self) -> Arrays:
        sampled = self.embedded_images
        pixels = track_progress(decode_images(sampled), len(sampled), "Fitting")
        embeddings = self._embed_boxes(pixels, (image.boxes for image in sampled))
        ground_truth = build_ground_truth(sampled, self._labels)
        return {"box": ground_truth.box, "label": ground_truth.label, "embeddings": embeddings}

    @property
    def class_counts(self) -> np.ndarray:
        images = [image for dataset in self.datasets for image in dataset.images]
        counts = Counter(
            annotation.name
            for image in images
            for annotation in image.annotations
            if not annotation.crowd
        )
        return np.array([counts[name] for name in self._labels])

    @cached_property
    def shortcuts(self) -> tuple[np.ndarray, np.ndarray]:
        if not isinstance(backend := self._get_backend(), HasShortcuts):
            raise InputError(f"{self._model.path}: its backend has no shortcut features")
        pairs = [
            (image, detections.box)
            for image, detections in zip(self.images, self._correct_detections, strict=True)
            if len(detections)
        ]
        images, boxes = zip(*pairs[:MAX_ATTACKED_IMAGES], strict=True)
        return backend.extract_attacked_shortcuts(images, boxes)

    @cached_property
    def classifier(self) -> Arrays:
        if not isinstance(backend := self._get_backend(), HasClassifier):
            raise InputError(f"{self._model.path}: its backend does not expose its classifier")
        weight, bias = backend.get_classifier()
        return {"weight": weight, "bias": bias}

    @property
    def trained_flow(self) -> FlowState | None:
        backend = self._get_backend()
        return backend.get_flow() if isinstance(backend, HasFlow) else None

    @cached_property
    def _samples(self) -> list[tuple[ImageRecord, ImageRecord]]:
        """Random distinct images, each paired with a copy that has only the sampled annotations."""
        images = [image for dataset in self.datasets for image in dataset.images]
        objects_per_class = np.clip(
            MAX_OBJECTS // len(self._labels), MIN_OBJECTS_PER_CLASS, MAX_OBJECTS_PER_CLASS
        )
        counts, samples = Counter[str](), []
        for image in random.Random(0).sample(images, len(images)):
            annotations = []
            for annotation in image.annotations:
                is_usable = annotation.name in self._labels and not annotation.crowd
                if is_usable and counts[annotation.name] < objects_per_class:
                    counts[annotation.name] += 1
                    annotations.append(annotation)
            if annotations:
                samples.append((image, replace(image, annotations=tuple(annotations))))
        # A near-duplicate would predict its twin in a score's leave-one-out estimates.
        distinct_images = select_distinct_images([sampled for _, sampled in samples])
        self._sampled_paths = {image.path for image in distinct_images}
        return [(image, sampled) for image, sampled in samples if image.path in self._sampled_paths]

    @cached_property
    def _correct_detections(self) -> Sequence[BoxPredictions]:
        """Per image, the most confident correct detection of each sampled object."""
        sampled = self.sampled_images
        predictions = (
            boxes
            for batch in detect_in_batches(self._get_backend(), sampled, self._batch_size)
            for boxes in batch.predictions
        )
        correct_detections = []
        for boxes, image in zip(
            track_progress(predictions, len(sampled), "Fitting"), sampled, strict=True
        ):
            detections = boxes[~boxes.proposal]
            matches = match_boxes(detections, build_ground_truth([image], self._labels))
            is_best = select_best_per_object(matches, detections.confidence)
            correct_detections.append(detections[is_best])
        if not any(map(len, correct_detections)):
            raise NothingToScoreError(f"{self._model.path}: detects no training object to fit on")
        return correct_detections
