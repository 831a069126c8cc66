"""A stored config's detector, built so that its boxes have the columns that scores require."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.registry import init_default_scope
from torch import nn

from ffs_mmdet.acceleration.building import build_detector
from ffs_mmdet.acceleration.switches import Switches
from ffs_mmdet.engine.model_files import TRAINING_MODULES
from ffs_mmdet.models.box_heads import check_reports_logits, extend_box_heads
from ffs_mmdet.models.regularization import OutlierRegularization
from ffs_mmdet.storage.literal_config import validate_config_is_data
from ffs_mmdet.storage.mmdetection_config import has_frozen_encoder
from ffs_mmdet.storage.model_directory import ENCODER_DIRECTORY
from ffs_mmdet.utils.device import resolve_device
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.registry import load_plugins

_FEATURE_ROI_HEADS = {
    "StandardRoIHead": "StandardFeatureRoIHead",
    "CascadeRoIHead": "CascadeFeatureRoIHead",
}


def build_for_inference(
    model: Mapping[str, Any],
    origin: Path,
    *,
    speedups: Switches,
    cuda_branches: bool | None,
    with_method: bool,
    device: str | None = None,
) -> nn.Module:
    """Build the detector of the config `model`, which was read from `origin`, without weights."""
    load_plugins()
    unused_keys = ("init_cfg", "pretrained", "_scope_", *(() if with_method else TRAINING_MODULES))
    config = _remove_keys(model, unused_keys)
    if has_frozen_encoder(config):
        # The encoder's copy beside the config replaces the directory that training read.
        config["backbone"]["directory"] = origin.with_name(ENCODER_DIRECTORY)
    validate_config_is_data(config, origin)
    init_default_scope("mmdet")
    if (roi_head := config.get("roi_head")) and "bbox_head" in roi_head:
        roi_head["type"] = _FEATURE_ROI_HEADS.get(roi_head["type"], roi_head["type"])
        roi_head["bbox_head"] = extend_box_heads(roi_head["bbox_head"])
    try:
        detector: Any = build_detector(config, speedups, resolve_device(device), cuda_branches)
    except KeyError as error:
        raise InputError(
            f"{origin}: {error.args[0]} A package offers its modules through the entry point "
            "group ffs_mmdet.plugins."
        ) from error
    # A one-stage head with a `classifier` reports logits and features itself.
    if hasattr(getattr(detector, "bbox_head", None), "classifier"):
        return detector
    if not isinstance(getattr(detector, "roi_head", None), OutlierRegularization):
        check_reports_logits(detector, origin)
    # Only boxes are scored, and pasting masks takes longer than detecting the boxes.
    detector.roi_head.mask_head = None
    return detector


def _remove_keys(value: Any, keys: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _remove_keys(item, keys) for key, item in value.items() if key not in keys}
    if isinstance(value, list | tuple):
        return type(value)(_remove_keys(item, keys) for item in value)
    return value
