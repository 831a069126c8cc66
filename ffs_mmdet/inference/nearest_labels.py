"""A class for the boxes that come without one."""

import numpy as np

from ffs_mmdet.scores import Score
from ffs_mmdet.scores.verifier import Verifier
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.utils.errors import InputError

# The key of the verifier's stored state that has the label of each row of its bank.
BANK_LABELS = "bank_labels"


def find_nearest_labels(score: Score, boxes: BoxPredictions, model: ModelDirectory) -> np.ndarray:
    """Return the label of each box's most similar training object. `boxes` has `embeddings`."""
    if not isinstance(score, Verifier):
        raise InputError(f"{model.path}: boxes without a known class need the score verifier")
    rows = (score.compute_descriptors(boxes.to_columns()) @ score.state["bank"].T).argmax(axis=1)
    if (labels := find_bank_labels(score, rows, len(model.classes))) is None:
        raise InputError(
            f"{model.path}: its verifier cannot classify boxes without a known class; run "
            "`ffs calibrate` with --score verifier --fit-on DATA"
        )
    return labels


def find_bank_labels(verifier: Verifier, rows: np.ndarray, class_count: int) -> np.ndarray | None:
    """Return the label of each of the bank's `rows`, or None if the state does not tell them."""
    if BANK_LABELS in verifier.state:
        return verifier.state[BANK_LABELS][rows]
    # An older state has no labels, but one regression output per class that has an object.
    outputs = verifier.compute_class_outputs(verifier.state["bank"][rows])
    return outputs.argmax(axis=1) if outputs.shape[1] == class_count else None
