"""Boxes with one outlier score each, from the columns of a predictor or of a detections file."""

import numpy as np
from scipy.special import expit

from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.scores import SCORES, Score
from ffs_mmdet.scores.energy import compute_energy
from ffs_mmdet.structures.boxes import PROPOSAL_COLUMNS, BoxPredictions, ScoredBoxes
from ffs_mmdet.utils.errors import InputError

# The column of a file's default score, where the detector computed that itself.
PRECOMPUTED_SCORE_COLUMN = "outlier_score"


def get_score_column(score_name: str) -> str:
    return f"score_{score_name}"


def apply_score(score: Score, boxes: BoxPredictions, class_count: int) -> np.ndarray:
    """Call `score` on the boxes' columns, with the background logit removed."""
    columns = boxes.to_columns()
    if "logits" in columns:
        columns["logits"] = columns["logits"][:, :class_count]
    return score(columns)


def compute_objectness(boxes: BoxPredictions, class_count: int) -> np.ndarray:
    """The highest foreground probability of each box's RoI, which may belong to another class."""
    if "logits" not in boxes.columns:
        return boxes.columns.get("objectness", boxes.confidence)
    logits = boxes.columns["logits"]
    max_logit = logits[:, :class_count].max(axis=1).astype(np.float64)
    has_background = logits.shape[1] > class_count
    probability = np.exp(max_logit + compute_energy(logits)) if has_background else expit(max_logit)
    # Rounding must not put a reported box below the confidence threshold.
    return np.maximum(probability, boxes.confidence).astype(np.float32)


def attach_scores(boxes: BoxPredictions, scores: np.ndarray, class_count: int) -> ScoredBoxes:
    """Return the boxes with `scores`, and without the wide columns that metrics do not read."""
    return ScoredBoxes(
        **vars(boxes.keep_columns(*PROPOSAL_COLUMNS)),
        outlier_score=scores,
        objectness=compute_objectness(boxes, class_count),
    )


def read_scored_boxes(
    file: Detections, score_name: str | None = None, *, proposals: bool = False
) -> ScoredBoxes:
    """Read the boxes with one score, by default the file's. It is NaN where it was not computed."""
    score_name, class_count = score_name or file.metadata.score, len(file.metadata.classes)
    return file.transform_boxes(
        lambda boxes: attach_scores(boxes, _get_scores(file, boxes, score_name), class_count),
        proposals=proposals,
    )


def require_finite_scores(scores: np.ndarray, file: Detections) -> np.ndarray:
    if not np.isfinite(scores).all():
        raise InputError(
            f"{file.path}: some outlier scores are not finite, or were not computed because their "
            "boxes were below the confidence threshold"
        )
    return scores


def _get_scores(file: Detections, boxes: BoxPredictions, score_name: str) -> np.ndarray:
    columns = boxes.to_columns()
    if get_score_column(score_name) in columns:
        return columns[get_score_column(score_name)]
    if PRECOMPUTED_SCORE_COLUMN in columns and score_name == file.metadata.score:
        return columns[PRECOMPUTED_SCORE_COLUMN]
    score_class = SCORES[score_name]
    if missing := [name for name in score_class.needs if name not in columns]:
        raise InputError(f"{file.metadata.model}: gave no {missing[0]}, which {score_name} needs")
    if score_class.needs_fitting():
        raise InputError(f"{file.path}: holds no {score_name} score; evaluate the model with it")
    return apply_score(score_class(), boxes, len(file.metadata.classes))
