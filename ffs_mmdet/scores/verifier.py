"""The verifier: the dissimilarity of a crop's DINOv2 embedding to the training objects.

Kernel ridge regression gives each class an output that is near 1 among its objects and, unlike a
softmax, decays to 0 away from all of them. The score is minus the highest output, plus a multiple
of the log Mahalanobis distance, which helps with similar classes such as a laptop and a TV.

Which parts of the embedding are compared is selected per dataset, by holding out known classes.
"""

from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData, apply_in_batches, normalize_rows
from ffs_mmdet.scores.class_holdout import estimate_false_positive_rates
from ffs_mmdet.scores.embedding_parts import EmbeddingParts, split_embeddings
from ffs_mmdet.scores.mahalanobis import compute_nearest_class_distance, fit_whitening

if TYPE_CHECKING:
    from torch import Tensor

# Chosen on the tuning images of `mini`. Stored states depend on the first two and DISTANCE_WEIGHT.
CENTER_WEIGHT, KERNEL_SHARPNESS, KERNEL_RIDGE = 0.7, 4.0, 0.3
DISTANCE_WEIGHT, DISTANCE_RIDGE = 0.5, 0.1
# Relative to the mean within-class variance, as DISTANCE_RIDGE is.
FINE_GRAINED_RIDGE = 3.0
# A class with few objects has low leave-one-out outputs. Dividing by those would accept everything.
_MIN_TYPICAL_OUTPUT = 0.5
# The general settings are replaced only by ones with at most this multiple of their error rate.
_MAX_ERROR_RATIO = 0.75
# Error rates below this one count as equal.
_MIN_ERROR_RATE = 0.005


class FineGrainedSettings(NamedTuple):
    """The kernel and the distance both read the weighted parts, whitened within classes."""

    part_weights: EmbeddingParts[float]
    distance_weight: float


# None stands for the general settings, which read the final block and whiten the distance alone.
# The first candidate wins a tie: if the known classes are too dissimilar to rank the candidates,
# the finer features are the ones that can still tell a near miss from a known class.
CANDIDATES: dict[str, FineGrainedSettings | None] = {
    "texture": FineGrainedSettings(EmbeddingParts(0.7, 0, 1, 1, 0, 0), distance_weight=0.5),
    "shape": FineGrainedSettings(EmbeddingParts(0.7, 0, 0, 0, 1, 1), distance_weight=0.1),
    "general": None,
}


class Verifier(Score):
    """Its state has `part_weights` and `distance_weight` unless it uses the general settings."""

    needs: ClassVar[tuple[str, ...]] = ("embeddings",)
    outside_pretraining = True

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        embeddings, labels = data.objects["embeddings"], data.objects["label"]
        return fit_state(embeddings, labels, CANDIDATES[select_candidate(embeddings, labels)])

    def __call__(self, boxes: Arrays) -> np.ndarray:
        features, distance_features = _compute_features(boxes["embeddings"], self.state)
        descriptors = _compute_descriptors(features, self.state)
        outputs = apply_in_batches(self.compute_class_outputs, descriptors)
        distances = compute_nearest_class_distance(distance_features, self.state)
        distance_weight = self.state.get("distance_weight", DISTANCE_WEIGHT)
        return distance_weight * np.log1p(distances) - outputs.max(axis=1)

    def compute_descriptors(self, boxes: Arrays) -> np.ndarray:
        """Return one unit-length row per box, (N, D), in the space of `state["bank"]`.

        The bank has one row per training object, in the order of `TrainingData.objects`.
        """
        features, _ = _compute_features(boxes["embeddings"], self.state)
        return _compute_descriptors(features, self.state)

    def compute_class_outputs(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the regression output of each class that has a training object, (N, K)."""
        bank, weights = self._tensors
        return (_compute_kernel(bank.new_tensor(descriptors), bank) @ weights).cpu().numpy()

    @cached_property
    def _tensors(self) -> list[Tensor]:
        import torch

        from ffs_mmdet.utils.device import resolve_device

        device = resolve_device(self.device)
        return [
            torch.tensor(self.state[name], device=device).float() for name in ("bank", "weights")
        ]


def select_candidate(embeddings: np.ndarray, labels: np.ndarray) -> str:
    """Return the key of the entry of CANDIDATES that best rejects held-out known classes."""

    def fit_and_score(training_rows: np.ndarray, test_rows: np.ndarray) -> np.ndarray:
        states = (
            fit_state(embeddings[training_rows], labels[training_rows], settings)
            for settings in CANDIDATES.values()
        )
        test_boxes = {"embeddings": embeddings[test_rows]}
        return np.stack([Verifier(state)(test_boxes) for state in states])

    error_rates = estimate_false_positive_rates(labels, fit_and_score)
    if error_rates is None:
        return "general"
    names = list(CANDIDATES)
    error_rates[names.index("general")] *= _MAX_ERROR_RATIO
    return names[np.maximum(error_rates, _MIN_ERROR_RATE).argmin()]


def fit_state(
    embeddings: np.ndarray, labels: np.ndarray, settings: FineGrainedSettings | None
) -> Arrays:
    """Return the state of a verifier with `settings`, a value of CANDIDATES."""
    state: dict[str, np.ndarray] = {}
    if settings is not None:
        state["part_weights"] = np.array(settings.part_weights, np.float32)
        state["distance_weight"] = np.array([settings.distance_weight])
    features, distance_features = _compute_features(embeddings, state)
    ridge = DISTANCE_RIDGE if settings is None else FINE_GRAINED_RIDGE
    state |= fit_whitening(distance_features, labels, ridge)
    bank = _compute_descriptors(features, state)
    return {**state, "bank": bank, "weights": _fit_regression_weights(bank, labels)}


def _compute_features(embeddings: np.ndarray, state: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return the unit-length features of the kernel, and those of the distance."""
    parts = split_embeddings(embeddings)
    if "part_weights" not in state:
        features = np.hstack([parts.class_token, CENTER_WEIGHT * parts.center])
        return normalize_rows(features), parts.class_token
    weighted_parts = zip(state["part_weights"], parts, strict=True)
    features = normalize_rows(
        np.hstack([weight * part for weight, part in weighted_parts if weight])
    )
    return features, features


def _compute_descriptors(features: np.ndarray, state: Arrays) -> np.ndarray:
    if "part_weights" not in state:
        return features
    return normalize_rows(features @ state["whitening"] - state["means"].mean(axis=0))


def _fit_regression_weights(descriptors: np.ndarray, labels: np.ndarray) -> np.ndarray:
    import torch
    from scipy.linalg import inv

    targets = (labels[:, None] == np.unique(labels)).astype(np.float32)
    bank = torch.from_numpy(descriptors)
    gram_matrix = _compute_kernel(bank, bank).numpy()
    gram_matrix[np.diag_indices_from(gram_matrix)] += KERNEL_RIDGE
    inverse = inv(gram_matrix, overwrite_a=True, check_finite=False)
    weights = inverse @ targets
    # Each class is scaled by its median leave-one-out output, which is lower if it is varied.
    leave_one_out = targets - weights / inverse.diagonal()[:, None]
    typical_outputs = [
        np.median(outputs[is_member > 0])
        for outputs, is_member in zip(leave_one_out.T, targets.T, strict=True)
    ]
    return weights / np.maximum(typical_outputs, _MIN_TYPICAL_OUTPUT, dtype=np.float32)


def _compute_kernel(descriptors: Tensor, bank: Tensor) -> Tensor:
    return (descriptors @ bank.T).sub_(1).mul_(KERNEL_SHARPNESS).exp_()
