"""The config and weights of an MMDetection detector in a model directory."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ffs_mmdet.compat.checkpoints import write_checkpoint
from ffs_mmdet.scores.encoder_files import copy_encoder
from ffs_mmdet.storage.mmdetection_config import (
    BACKEND_NAME,
    CONFIG_FILE,
    WEIGHTS_FILE,
    summarize_config,
    write_config,
)
from ffs_mmdet.storage.model_directory import (
    ENCODER_DIRECTORY,
    ModelDirectory,
    TrainingSummary,
    create_model,
)
from ffs_mmdet.structures.image_signatures import ImageSignature
from ffs_mmdet.utils.errors import InputError

# Modules under these names are used in training only.
TRAINING_MODULES = ("synthesizer", "outlier_loss", "regulariser")
# These config keys describe one run, not the model.
_RUN_KEYS = ("work_dir", "load_from", "resume", "launcher", "experiment_name", "device")


def write_mmdetection_model(
    path: Path,
    *,
    config: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    classes: Sequence[str],
    training: TrainingSummary,
    category_ids: Sequence[int] = (),
    training_signatures: Collection[ImageSignature] = (),
    encoder_directory: Path | None = None,
) -> None:
    """`encoder_directory` has the files of a frozen backbone, which `weights` do not contain."""
    model = ModelDirectory(
        path=path,
        backend=BACKEND_NAME,
        backend_files=(CONFIG_FILE, WEIGHTS_FILE),
        classes=tuple(classes),
        category_ids=tuple(category_ids),
        training=training,
        **summarize_config(config),
    )
    stored_config = {key: value for key, value in config.items() if key not in _RUN_KEYS}
    checkpoint = {
        "meta": {"dataset_meta": {"classes": model.classes}},
        "state_dict": {name: value.detach().cpu().contiguous() for name, value in weights.items()},
    }
    with create_model(model, training_signatures) as directory:
        write_config(stored_config, directory, path)
        write_checkpoint(directory / WEIGHTS_FILE, checkpoint)
        if encoder_directory:
            copy_encoder(encoder_directory, directory / ENCODER_DIRECTORY)


def check_weights(detector: nn.Module, weights: Mapping[str, Tensor], origin: object) -> None:
    """Refuse weights that would leave a part of the detector randomly initialized."""
    mismatched_names = [
        name
        for name, value in detector.state_dict().items()
        if not {*TRAINING_MODULES, "num_batches_tracked"} & set(name.split("."))
        and getattr(weights.get(name), "shape", None) != value.shape
    ]
    if mismatched_names:
        raise InputError(
            f"{origin}: does not fit the config: {len(mismatched_names)} weights are missing or "
            f"have another shape, such as {mismatched_names[0]}"
        )
