"""Training, prediction and evaluation on generated scenes, with no download."""

from pathlib import Path

from ffs_mmdet.api import evaluate, predict, train
from ffs_mmdet.datasets.image_io import find_images
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.evaluation.results import EvaluationResult
from ffs_mmdet.storage.model_directory import METADATA_FILE
from ffs_mmdet.storage.prediction_output import find_replaceable_outputs

_DRAWINGS_PER_DATASET = 6


def run_demo(output_directory: Path) -> EvaluationResult:
    """Train `output_directory/model` unless it exists, predict beside it, and return metrics."""
    # `predict` would refuse to replace a user's files only after the training.
    find_replaceable_outputs(output_directory, drawings=True)
    model = output_directory / "model"
    if not (model / METADATA_FILE).is_file():
        train("@scenes", model, detector="tiny", score="energy")
    images = [
        image
        for name in ("scenes", "unknown-shapes")
        for image in find_images(ensure_generated(name) / "val")[:_DRAWINGS_PER_DATASET]
    ]
    predict(model, images, output_directory)
    return evaluate(model, "@scenes", "@unknown-shapes")
