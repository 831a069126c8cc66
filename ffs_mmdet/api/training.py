"""From a labeled dataset to a calibrated model."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ffs_mmdet.api.config_scaling import DETECTORS, MIN_IMAGE_SIZE, choose_detector, scale_config
from ffs_mmdet.api.finalization import calibrate_and_evaluate
from ffs_mmdet.api.model_output import lock_work_dir, move_to_output, validate_output
from ffs_mmdet.api.training_data import name_part, prepare_training_data
from ffs_mmdet.datasets.partitioning import cache_splits
from ffs_mmdet.datasets.sources import locate_source, resolve_cli_path
from ffs_mmdet.evaluation.calibration import validate_confidence
from ffs_mmdet.evaluation.results import EvaluationResult
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.encoder_files import fetch_encoder
from ffs_mmdet.storage.mmdetection_config import get_method_score, has_frozen_encoder
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.structures.datasets import EvaluationSets
from ffs_mmdet.utils.errors import InputError, NothingToScoreError, require_positive

if TYPE_CHECKING:
    from mmengine.config import Config


@cache_splits()
def train(
    data: Path | str,
    out: Path | str,
    *,
    method: str = "ffs",
    score: str | None = None,
    hold_out: Sequence[str] = (),
    detector: str | None = None,
    iterations: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    image_size: int | None = None,
    batch_size: int | None = None,
    confidence: float | None = None,
    device: str | None = None,
) -> EvaluationResult:
    """Write a calibrated model directory to `out`, and return its metrics.

    Logs and resume state go to `out` + ".work". The same call resumes after an interruption.

    Args:
        data: a COCO, VOC, YOLO or KITTI dataset.
        score: the score to calibrate; by default "verifier_energy" with the detector "dinov2", and
            otherwise "verifier". That detector and those scores download 88 MB, once.
        hold_out: classes that are excluded from training, and serve as outliers.
        detector: "dinov2", "r50", "r18" or "tiny"; by default "dinov2". A method or score that
            needs a ResNet gets "r50" on a GPU, and "r18" on a CPU.
        iterations: by default, this follows the number of images.
        overwrite: replace a model at `out`, whose files are then moved to the work dir.
        image_size: the long side of the resized images. By default, this follows the objects' size.
        batch_size: the number of images per step. The learning rate is proportional to it.
        confidence: the lowest confidence of a reported box; by default the best-F1 threshold.
        device: "cpu", "cuda" or "cuda:INDEX"; by default a GPU, if there is one.
    """
    out, score = Path(out).resolve(), SCORES.resolve_name(score) if score else None
    if detector not in (None, *DETECTORS):
        raise InputError(f"no detector {detector!r}; choose from {', '.join(DETECTORS)}")
    require_positive(iterations=iterations, batch_size=batch_size)
    if image_size is not None and image_size < MIN_IMAGE_SIZE:
        raise InputError(f"image_size must be >= {MIN_IMAGE_SIZE}, got {image_size}")
    validate_confidence(confidence)
    validate_output(out, overwrite=overwrite)
    source = locate_source(resolve_cli_path(data))
    classes, parts = prepare_training_data(source, hold_out)

    import ffs_mmdet.plugin  # noqa: F401
    from ffs_mmdet.engine import resume_state
    from ffs_mmdet.engine.runner import build_runner
    from ffs_mmdet.utils.device import resolve_device, select_current_gpu

    device = resolve_device(device)
    detector = detector or choose_detector(method, score, device)
    score = score or DETECTORS[detector].default_score
    config = scale_config(
        method,
        detector,
        classes,
        parts["train"].images,
        iterations,
        batch_size=batch_size,
        image_size=image_size,
    )
    _check_score_is_available(score, config)
    config.train_dataloader.dataset.sources = [name_part(source, "train")]
    config.val_dataloader.dataset.inliers = config.test_dataloader.dataset.inliers = name_part(
        source, "val"
    )
    config.test_dataloader.dataset.outliers = [name_part(source, "held-out")] if hold_out else []
    config.randomness.seed = seed
    with lock_work_dir(out) as work_dir, select_current_gpu(device):
        # MMEngine would give the same logger to two runs that start within one second.
        experiment_name = f"ffs-{time.time_ns()}"
        config.update(work_dir=str(work_dir), experiment_name=experiment_name, device=device)
        runner = build_runner(config)
        runner.skip_validation()
        runner.train()
        model = read_model(runner.model_dir)
        # Later, without the data, the method's score can be chosen, and the verifier can score
        # another detector's boxes.
        verifier = ["verifier"] if "embeddings" in SCORES[score].needs else []
        predictor = Predictor(model, [score, *verifier, model.method_score], device=device)
        datasets = EvaluationSets(parts["val"], [parts["held-out"]] if hold_out else [])
        try:
            result = calibrate_and_evaluate(predictor, datasets, confidence=confidence)
        except NothingToScoreError as error:
            raise InputError(f"{error}. Train for longer; this model is in {model.path}") from error
        move_to_output(model.path, out, work_dir)
        for path in (*resume_state.list_checkpoints(work_dir), work_dir / "last_checkpoint"):
            path.unlink(missing_ok=True)
    return result


def _check_score_is_available(score: str, config: Config) -> None:
    """Fail before training, not after it."""
    needs = SCORES[score].needs
    if "box_gaps" in needs and get_method_score(config) != "disagreement":
        raise InputError(f"the score {score} needs the two heads of --method dbea_dino")
    if "shortcuts" in needs and has_frozen_encoder(config.model):
        raise InputError(f"the score {score} needs a ResNet: --detector r18 or r50")
    if "embeddings" in needs:
        fetch_encoder()
