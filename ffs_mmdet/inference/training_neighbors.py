"""The training objects that are most similar to a box, in the verifier's descriptor space.

A model directory holds only their descriptors, the bank. Their pixels are in the training data.
"""

import itertools
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.inference.nearest_labels import find_bank_labels
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.scores.verifier import Verifier
from ffs_mmdet.storage.score_state import read_score_state
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import compute_digest

SCORE_NAME = "verifier"
NEIGHBOR_COUNT = 3
_VERIFIED_OBJECT_COUNT = 32
# Below 1, because the bank may have been computed at another precision.
_MIN_SELF_SIMILARITY = 0.99


class TrainingObject(NamedTuple):
    image: ImageRecord
    annotation: Annotation


class TrainingIndex:
    """Searches the bank of the model's verifier. Without one, a verifier is fitted into the cache.

    Raises:
        InputError: the model has neither a verifier nor readable training data.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        # The bank depends on neither the detector's weights nor the present path of the data.
        stored_file = predictor.model.get_score_file(SCORE_NAME)
        if stored_file.is_file():
            state = read_score_state(stored_file)
        else:
            state = predictor.score_states[SCORE_NAME]
        self._verifier, self.bank = Verifier(state.arrays), state.arrays["bank"]
        self._fitted_digests = {signature.digest for signature in state.image_signatures}

    def compute_descriptors(self, embeddings: np.ndarray) -> np.ndarray:
        return self._verifier.compute_descriptors({"embeddings": embeddings})

    def find_neighbors(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return bank rows and cosine similarities, (N, NEIGHBOR_COUNT), most similar first."""
        similarities = descriptors @ self.bank.T
        rows = np.argsort(-similarities, axis=1, kind="stable")[:, :NEIGHBOR_COUNT]
        return rows, np.take_along_axis(similarities, rows, axis=1)

    def find_class_names(self, rows: np.ndarray) -> dict[int, str]:
        """Name bank rows without the training data. Empty if the state does not tell them."""
        classes = self._predictor.model.classes
        if (labels := find_bank_labels(self._verifier, rows, len(classes))) is None:
            return {}
        return {row: classes[label] for row, label in zip(rows, labels, strict=True)}

    def read_objects(self, rows: np.ndarray) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
        """Yield the row, class name, image and box of each of the sorted bank `rows`.

        Raises:
            InputError: the training data is unreadable, or differs from what the bank was made of.
        """
        self._verify_objects(rows)
        for row, pixels, box in self._read_boxes(rows):
            yield row, self._objects[row].annotation.name, pixels, box

    @cached_property
    def _objects(self) -> list[TrainingObject]:
        sample = self._predictor.training_sample
        images = sample.sampled_images
        # A bank of format version 2 has every sampled object.
        if sum(len(image.annotations) for image in images) != len(self.bank):
            images = sample.embedded_images
        return [TrainingObject(image, item) for image in images for item in image.annotations]

    def _verify_objects(self, rows: np.ndarray) -> None:
        """Embed again a sample of the objects, and each one whose image has no recorded digest."""
        if len(self._objects) != len(self.bank):
            raise InputError(
                f"the training data now yields {len(self._objects)} objects, and the verifier was "
                f"fitted on {len(self.bank)}"
            )
        digests = self._predictor.model.read_training_digests() | self._fitted_digests
        paths = {self._objects[row].image.path for row in rows}
        unrecorded_paths = {path for path in paths if compute_digest(path) not in digests}
        is_checked = np.array([self._objects[row].image.path in unrecorded_paths for row in rows])
        is_checked[np.linspace(0, len(rows) - 1, _VERIFIED_OBJECT_COUNT, dtype=int)] = True
        embeddings = np.concatenate(
            [
                self._predictor.embed_boxes([pixels], [box[None]])
                for _, pixels, box in self._read_boxes(rows[is_checked])
            ]
        )
        similarities = (self.compute_descriptors(embeddings) * self.bank[rows[is_checked]]).sum(1)
        if similarities.min() < _MIN_SELF_SIMILARITY:
            image = self._objects[rows[is_checked][similarities.argmin()]].image
            raise InputError(
                f"the training data has changed since the verifier was fitted, at {image.path.name}"
            )

    def _read_boxes(self, rows: Iterable[int]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for image, image_rows in itertools.groupby(rows, lambda row: self._objects[row].image):
            pixels = read_rgb(image.path, image.size)
            for row in image_rows:
                yield row, pixels, np.array(self._objects[row].annotation.box, np.float32)
