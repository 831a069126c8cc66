"""Two-stage MMDetection checkpoints, as model directories."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.model_files import write_mmdetection_model
from ffs_mmdet.storage.literal_config import parse_config, to_builtin
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically


def import_mmdet(
    content: Mapping[str, Any],
    checkpoint: Path,
    output_directory: Path,
    classes: Sequence[str],
    config_file: Path | None,
) -> None:
    """Write a model directory. `config_file` and `classes` default to the checkpoint's metadata."""
    meta = content.get("meta", {})
    if config_file:
        config = to_builtin(Config.fromfile(config_file).to_dict())
    elif isinstance(meta.get("cfg"), str):
        config = parse_config(meta["cfg"], checkpoint)
    else:
        raise InputError(f"{checkpoint}: holds no MMDetection 3 config; name it with --config")
    origin = config_file or checkpoint
    if not (config.get("model", {}).get("roi_head") and config.get("test_dataloader")):
        raise InputError(f"{origin}: needs a two-stage `model` and a `test_dataloader`")
    box_heads = config["model"]["roi_head"]["bbox_head"]
    class_count = (box_heads[-1] if isinstance(box_heads, list) else box_heads)["num_classes"]
    stored_metadata = {**meta, **meta.get("dataset_meta", {})}
    classes = classes or stored_metadata.get("classes") or stored_metadata.get("CLASSES") or ()
    if len(classes) != class_count:
        raise InputError(
            f"{checkpoint}: has {class_count} classes; name each, in order, with --class"
        )
    with write_atomically(output_directory) as temporary_path:
        write_mmdetection_model(
            temporary_path,
            config={**config, "custom_imports": {"imports": ["ffs_mmdet.plugin"]}},
            weights={
                name.removeprefix("module."): value
                for name, value in content.get("state_dict", content).items()
            },
            classes=list(classes),
            training={"imported_from": checkpoint.name},
        )
        try:
            MMDetectionModel(read_model(temporary_path)).build_detector(speedups=False)
        except InputError as error:
            raise InputError(f"{checkpoint}: {str(error).partition(': ')[2]}") from error
