"""Replaces the layers that MMDetection constructs directly, whose type no config can select."""

from collections.abc import Collection
from typing import Any

from mmcv.cnn.bricks.transformer import FFN
from torch import nn

from ffs_mmdet.acceleration.backbone import FusedResNet, FusedShortcut
from ffs_mmdet.acceleration.convolution import FusedConv2d, is_fusable_convolution
from ffs_mmdet.acceleration.linear import OneDNNLinear
from ffs_mmdet.acceleration.precision import Bfloat16, Float32, Float32Output
from ffs_mmdet.models.subclasses import ModuleClass, register_subclass


def convert_layers(detector: Any, speedups: Collection[str], cuda_branches: bool) -> None:
    """Replace layers of `detector` with accelerated subclasses that share their parameters."""
    for name, layer in list(detector.named_modules()):
        if mixins := _select_mixins(detector, name, layer, speedups):
            # Calling the constructor would draw initial weights from the RNG again.
            replacement = object.__new__(register_subclass(type(layer), *mixins))
            vars(replacement).update(vars(layer), cuda_branches=cuda_branches)
            detector.set_submodule(name, replacement)


def _select_mixins(
    detector: Any, name: str, layer: nn.Module, speedups: Collection[str]
) -> list[ModuleClass]:
    root_name = name.partition(".")[0]
    mixins: list[ModuleClass] = []
    if "mixed_precision" in speedups and isinstance(layer, FFN):
        mixins += [Float32Output, Bfloat16]
    is_output_layer = name in ("roi_head.bbox_head.fc_cls", "roi_head.bbox_head.fc_reg")
    if is_output_layer and isinstance(detector.roi_head.bbox_head, Bfloat16):
        mixins.append(Float32)
    if "onednn_linear" in speedups and root_name == "roi_head" and type(layer) is nn.Linear:
        mixins.append(OneDNNLinear)
    if "fused_convolutions" in speedups and root_name == "neck" and is_fusable_convolution(layer):
        mixins.append(FusedConv2d)
    if root_name == "backbone" and name.endswith(".downsample"):
        backbone = detector.backbone
        if isinstance(backbone, FusedResNet) and backbone.is_fusable:
            mixins.append(FusedShortcut)
    return mixins
