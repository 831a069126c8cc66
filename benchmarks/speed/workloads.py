"""The weights and the batch that every timed implementation gets."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.registry import init_default_scope

import ffs_mmdet.plugin  # noqa: F401
from ffs_mmdet.backends.mmdetection.detectron2_import import build_layer_name_map
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.storage.literal_config import to_builtin

# The config, and its batch: images, height, width.
SIZES = {"paper": ("r50_voc", (2, 800, 1088)), "mini": ("r18_voc-mini", (8, 240, 320))}
OBJECTS_PER_IMAGE = 3


def create_workload(size: str, image_count: int | None = None) -> dict[str, Any]:
    name, (count, height, width) = SIZES[size]
    count = image_count or count
    config = load_packaged_config(name)
    config.model.backbone.init_cfg = None
    torch.manual_seed(0)
    corners = torch.rand(count, OBJECTS_PER_IMAGE, 2) * 0.5
    boxes = torch.cat([corners, corners + 0.15 + 0.35 * torch.rand_like(corners)], dim=2)
    layers = build_layer_name_map()
    if size == "mini":
        for level in range(3):
            layers[f"backbone.fpn_lateral{level + 3}"] = f"neck.lateral_convs.{level}.conv"
            layers[f"backbone.fpn_output{level + 3}"] = f"neck.fpn_convs.{level}.conv"
    return {
        "size": size,
        "model": to_builtin(config.model),
        # At a rate of zero the optimizer does all its work, and every step is the same step.
        "optimizer": {**config.optim_wrapper.optimizer, "lr": 0.0},
        "weights": create_realistic_weights(config.model),
        "layers": layers,
        "images": list(torch.randint(256, (count, 3, height, width), dtype=torch.uint8)),
        "boxes": list(boxes * torch.tensor([width, height] * 2)),
        "labels": list(torch.randint(20, (count, OBJECTS_PER_IMAGE))),
    }


@torch.no_grad()
def create_realistic_weights(config: Any) -> dict[str, torch.Tensor]:
    """Random, but with activations near 1 and with detections, as trained weights have."""
    init_default_scope("mmdet")
    model = MODELS.build(config)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    model.backbone.conv1.weight *= model.data_preprocessor.std.mean() / 64
    model.rpn_head.rpn_reg.weight *= 0.2
    model.roi_head.bbox_head.fc_cls.bias[-1] = 2.0
    return dict(model.state_dict())
