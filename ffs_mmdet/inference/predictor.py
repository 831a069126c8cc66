"""The predictor: images -> backend -> boxes -> scores -> known and unknown detections."""

import inspect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ffs_mmdet.backends import load_backend
from ffs_mmdet.datasets.fingerprint import compute_fingerprint
from ffs_mmdet.evaluation.box_scores import apply_score, attach_scores
from ffs_mmdet.evaluation.postprocessing import (
    DetectionThresholds,
    find_duplicate_unknowns,
    flag_unknown,
    select_detections,
)
from ffs_mmdet.inference.batching import DetectedBatch, detect_in_batches, look_up_in_batches
from ffs_mmdet.inference.nearest_labels import BANK_LABELS, find_nearest_labels
from ffs_mmdet.inference.training_sample import TrainingSample
from ffs_mmdet.scores import SCORES, Score
from ffs_mmdet.scores.encoder_files import WEIGHTS_FILE, fetch_encoder
from ffs_mmdet.scores.verifier import Verifier
from ffs_mmdet.storage.feature_cache import caches_predictions
from ffs_mmdet.storage.mmdetection_config import CONFIG_FILE
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.storage.score_cache import get_cache_file
from ffs_mmdet.storage.score_state import ScoreState, read_score_state, write_score_state
from ffs_mmdet.structures.backend import BoxSource, DetectorBackend, HasShortcuts
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, BoxPredictions, FlaggedBoxes
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.structures.image_signatures import ImageSignature
from ffs_mmdet.utils.errors import InputError, require_positive
from ffs_mmdet.utils.files import compute_digest

if TYPE_CHECKING:
    from ffs_mmdet.scores.crop_encoder import CropEncoder

# The columns that are computed from pixels and boxes, after detection.
PIXEL_COLUMNS = frozenset({"embeddings", "shortcuts"})
# The columns that exist for any detector's boxes.
_UNIVERSAL_COLUMNS = frozenset({"box", "label", "confidence", "embeddings"})


def needs_detector(score_name: str) -> bool:
    """Whether the score reads more than a box and the pixels under it."""
    return not _UNIVERSAL_COLUMNS.issuperset(SCORES[score_name].needs)


class Predictor:
    """A model's backend with some scores. It loads each part on first use, and never writes to
    the model directory: a score that the directory lacks is fitted into the cache.

    Args:
        score_names: by default the model's default score. The first one decides in `predict`.
        fit_on: a dataset to fit the scores on, in place of the model's training data.
        refit: ignore the fitted scores in the model directory and in the cache.
        backend: an already loaded backend of this model.
        device: by default a GPU, if there is one.
        batch_size: the most images, and the most crops, in one forward pass.
    """

    def __init__(
        self,
        model: ModelDirectory,
        score_names: Sequence[str] = (),
        *,
        fit_on: str | None = None,
        refit: bool = False,
        backend: DetectorBackend | None = None,
        device: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        require_positive(batch_size=batch_size)
        if device is not None:
            from ffs_mmdet.utils.device import resolve_device

            device = resolve_device(device)
        self.model, self.device, self.batch_size = model, device, batch_size
        names = map(SCORES.resolve_name, score_names or [model.default_score])
        self.score_names = tuple(dict.fromkeys(names))
        self.fitted_names = tuple(name for name in self.score_names if SCORES[name].needs_fitting())
        # The other scores can be computed later, from the columns of a detections file.
        self.precomputed_names = tuple(
            name
            for name in self.score_names
            if name in self.fitted_names or {"features", *PIXEL_COLUMNS} & set(SCORES[name].needs)
        )
        # Computed before anything is loaded, so that a later change of the files is noticed.
        self.weights_checksum = model.compute_weights_checksum()
        self.weights_changed = model.weights_checksum not in ("", self.weights_checksum)
        self._fit_on, self._refit = fit_on, refit
        self.training_sample = TrainingSample(
            model,
            lambda: self.backend,
            self.embed_boxes,
            fit_on,
            device=device,
            batch_size=batch_size,
        )
        if backend is not None:
            self.backend = backend

    @cached_property
    def backend(self) -> DetectorBackend:
        return load_backend(self.model, self.device)

    @cached_property
    def encoder_directory(self) -> Path:
        stored_directory = self.model.encoder_directory
        return stored_directory if stored_directory.exists() else fetch_encoder()

    @cached_property
    def score_states(self) -> dict[str, ScoreState]:
        """The state of each score in `fitted_names`."""
        for name in filter(needs_detector, self.score_names):
            available = _UNIVERSAL_COLUMNS | PIXEL_COLUMNS | self.backend.columns
            if missing := set(SCORES[name].needs) - available:
                raise InputError(f"{self.model.path}: gives no {min(missing)}, which {name} needs")
        return {name: self._load_or_fit(name) for name in self.fitted_names}

    @cached_property
    def scores(self) -> dict[str, Score]:
        arrays = {name: state.arrays for name, state in self.score_states.items()}
        scores = {name: SCORES[name](arrays.get(name)) for name in self.score_names}
        for score in scores.values():
            score.device = self.device
        return scores

    @cached_property
    def training_signatures(self) -> frozenset[ImageSignature]:
        """The images that the detector was trained on, or a score fitted on."""
        fitted_on = (state.image_signatures for state in self.score_states.values())
        return self.model.read_training_signatures().union(*fitted_on)

    def load(self, *, detector: bool = True) -> None:
        """Load the backend and the encoder and fit the scores now, not at the first prediction."""
        if detector:
            _ = self.backend
        if any("embeddings" in score.needs for score in self.scores.values()):
            _ = self._encoder

    def uses_stored_state(self, score_name: str) -> bool:
        """Whether this fitted score is read from the model directory."""
        is_replaced = self._refit or self._fit_on is not None or self.weights_changed
        return not is_replaced and self.model.get_score_file(score_name).is_file()

    def detect_in_batches(
        self, records: Sequence[ImageRecord], box_source: BoxSource | None = None
    ) -> Iterator[DetectedBatch]:
        """Yield the images with the boxes of `box_source`, or else of the backend."""
        if box_source:
            return look_up_in_batches(box_source, records, self.batch_size)
        return detect_in_batches(self.backend, records, self.batch_size)

    def predict(
        self,
        images: Sequence[np.ndarray],
        thresholds: DetectionThresholds,
        score_threshold: float,
        predictions: Sequence[BoxPredictions] | None = None,
    ) -> list[FlaggedBoxes]:
        """Return each RGB image's reported boxes, flagged by the first score.

        Args:
            predictions: each image's boxes, in place of the backend's.
        """
        if predictions is None:
            batches = itertools.batched(images, self.batch_size or len(images) or 1, strict=False)
            predictions = [
                boxes for batch in batches for boxes in self.backend.predict_boxes(batch)
            ]
        reported = [boxes[select_detections(boxes, thresholds)] for boxes in predictions]
        flagged = self.flag_boxes(images, reported, score_threshold)
        return [boxes[~find_duplicate_unknowns(boxes)] for boxes in flagged]

    def flag_boxes(
        self,
        images: Sequence[np.ndarray],
        predictions: Sequence[BoxPredictions],
        score_threshold: float,
    ) -> list[FlaggedBoxes]:
        """Flag each image's boxes by the first score, whatever their confidence."""
        score_name, class_count = self.score_names[0], len(self.model.classes)
        scores = self.compute_scores(images, predictions, [score_name])[score_name]
        return [
            flag_unknown(attach_scores(boxes, image_scores, class_count), score_threshold)
            for boxes, image_scores in zip(predictions, scores, strict=True)
        ]

    def fill_missing_labels(self, image: np.ndarray, boxes: BoxPredictions) -> BoxPredictions:
        """Replace UNKNOWN_LABEL by the class of the verifier's most similar training object."""
        if not (is_missing := boxes.label == UNKNOWN_LABEL).any():
            return boxes
        # `compute_scores` reuses this column.
        boxes = boxes.add_columns({"embeddings": self.embed_boxes([image], [boxes.box])})
        nearest_labels = find_nearest_labels(self.scores[self.score_names[0]], boxes, self.model)
        return replace(boxes, label=np.where(is_missing, nearest_labels, boxes.label))

    def compute_scores(
        self,
        images: Iterable[np.ndarray],
        predictions: Sequence[BoxPredictions],
        score_names: Sequence[str],
    ) -> dict[str, list[np.ndarray]]:
        """Return each score as one array per image. `images` is read only if a score needs it."""
        boxes = BoxPredictions.concatenate(predictions)
        if len(boxes) == 0:
            return {name: [np.zeros(0, np.float32)] * len(predictions) for name in score_names}
        needed_columns = {column for name in score_names for column in SCORES[name].needs}
        needed_columns -= boxes.columns.keys()
        if needed_columns & PIXEL_COLUMNS:
            has_boxes = [len(image_boxes) > 0 for image_boxes in predictions]
            pixels = list(itertools.compress(images, has_boxes))
            corners = [image_boxes.box for image_boxes in predictions if len(image_boxes)]
            if "embeddings" in needed_columns:
                boxes = boxes.add_columns({"embeddings": self.embed_boxes(pixels, corners)})
            if "shortcuts" in needed_columns:
                boxes = boxes.add_columns({"shortcuts": self._extract_shortcuts(pixels, corners)})
        image_ends = np.cumsum([len(image_boxes) for image_boxes in predictions[:-1]], dtype=int)
        class_count = len(self.model.classes)
        return {
            name: np.split(apply_score(self.scores[name], boxes, class_count), image_ends)
            for name in score_names
        }

    def describe_inputs(self, score_name: str) -> list[object]:
        """Everything but the fitting data that decides a score's values, as a cache key."""
        model, score_class = self.model, SCORES[score_name]
        files = [Path(inspect.getfile(score_class)), model.path / CONFIG_FILE]
        if "embeddings" in score_class.needs:
            files.append(self.encoder_directory / WEIGHTS_FILE)
        digests = [compute_digest(file) for file in files if file.is_file()]
        settings = (model.backend, model.classes, model.training_sources)
        return [version("ffs_mmdet"), settings, self.weights_checksum, digests]

    @cached_property
    def _encoder(self) -> CropEncoder:
        from ffs_mmdet.inference.cached_embeddings import CachedCropEncoder
        from ffs_mmdet.scores.crop_encoder import CropEncoder

        encoder_class = CachedCropEncoder if caches_predictions.get() else CropEncoder
        return encoder_class(self.encoder_directory, self.device, self.batch_size)

    def embed_boxes(self, images: Iterable[np.ndarray], boxes: Iterable[np.ndarray]) -> np.ndarray:
        return self._encoder.embed_boxes(images, boxes)

    def _extract_shortcuts(
        self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
    ) -> np.ndarray:
        if not isinstance(self.backend, HasShortcuts):
            raise InputError(f"{self.model.path}: its backend has no shortcut features")
        return self.backend.extract_shortcuts(images, boxes)

    def _load_or_fit(self, score_name: str) -> ScoreState:
        if self.uses_stored_state(score_name):
            return read_score_state(self.model.get_score_file(score_name))
        if self._refit:
            return self._fit(score_name)
        cache_file = get_cache_file(score_name, self.describe_inputs(score_name), ".safetensors")
        if cache_file.is_file():
            state = read_score_state(cache_file)
            if self._fit_on is None or state.data_fingerprint == self._fit_fingerprint:
                return state
        state = self._fit(score_name)
        write_score_state(cache_file, state)
        return state

    def _fit(self, score_name: str) -> ScoreState:
        score_class = SCORES[score_name]
        arrays = score_class.fit(self.training_sample)
        if issubclass(score_class, Verifier):
            arrays = {**arrays, BANK_LABELS: self.training_sample.objects["label"]}
        fingerprint = "" if self._fit_on is None else self._fit_fingerprint
        return ScoreState(arrays, fingerprint, self.training_sample.read_untrained_signatures())

    @cached_property
    def _fit_fingerprint(self) -> str:
        return "".join(map(compute_fingerprint, self.training_sample.datasets))
