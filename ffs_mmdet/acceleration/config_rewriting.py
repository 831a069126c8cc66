"""Selects the accelerated subclass of each module that a model config names."""

from collections.abc import Collection
from typing import Any

from mmdet.models.backbones import RegNet, ResNet
from mmdet.models.dense_heads import RPNHead
from mmdet.models.detectors import TwoStageDetector
from mmdet.models.necks import FPN
from mmdet.models.roi_heads import ConvFCBBoxHead, SingleRoIExtractor, StandardRoIHead
from mmengine.config import ConfigDict

from ffs_mmdet.acceleration.backbone import FusedResNet
from ffs_mmdet.acceleration.common import AcceleratedModule
from ffs_mmdet.acceleration.graphed_detector import GraphedDetector
from ffs_mmdet.acceleration.layout import ChannelsLastInput
from ffs_mmdet.acceleration.precision import Bfloat16, Float32, Float32Output
from ffs_mmdet.acceleration.proposals import FastProposalRPNHead
from ffs_mmdet.acceleration.pyramid import InPlaceFPN
from ffs_mmdet.acceleration.roi_align import EmbeddingBagRoIExtractor
from ffs_mmdet.acceleration.sparse_rpn import SparseRPNHead
from ffs_mmdet.acceleration.static_step import StaticStepDetector
from ffs_mmdet.acceleration.whole_batch import WholeBatchRPNHead
from ffs_mmdet.models.box_heads import extend_box_heads
from ffs_mmdet.models.roi_head import OutlierAwareRoIHead
from ffs_mmdet.models.subclasses import add_mixins, get_module_class, inherits_methods

_RESNETS = (ResNet, RegNet)


def rewrite_config(model: ConfigDict, speedups: Collection[str], cuda_branches: bool) -> None:
    """Change the types in `model`, in place, to the subclasses that implement `speedups`."""

    def accelerate(
        parent: Any, key: str | int, conditions: dict[type[AcceleratedModule], bool]
    ) -> None:
        """Add the mixins whose condition holds, outermost first, to the config `parent[key]`."""
        if mixins := [mixin for mixin, condition in conditions.items() if condition]:
            parent[key] = add_mixins(parent[key], mixins, cuda_branches=cuda_branches)

    bfloat16 = "mixed_precision" in speedups
    bfloat16_heads = bfloat16 and _heads_support_bfloat16(model)
    float32_pyramid = bfloat16 and not bfloat16_heads
    neck = model.get("neck")

    if model.get("backbone"):
        backbone_class = get_module_class(model.backbone)
        is_resnet = any(inherits_methods(backbone_class, base, "forward") for base in _RESNETS)
        conditions = {
            ChannelsLastInput: "channels_last" in speedups,
            Float32Output: float32_pyramid and not neck,
            Bfloat16: bfloat16,
            FusedResNet: "fused_convolutions" in speedups and is_resnet,
        }
        accelerate(model, "backbone", conditions)

    if neck:
        is_sequence = isinstance(neck, list | tuple)
        stages = list(neck) if is_sequence else [neck]
        for index, stage in enumerate(stages):
            conditions = {
                Float32Output: float32_pyramid and index == len(stages) - 1,
                Bfloat16: bfloat16,
                InPlaceFPN: "in_place_pyramid" in speedups and get_module_class(stage) is FPN,
            }
            accelerate(stages, index, conditions)
        model.neck = stages if is_sequence else stages[0]

    if get_module_class(model.get("rpn_head")) is RPNHead:
        conditions = {
            Float32Output: bfloat16_heads,
            Bfloat16: bfloat16_heads,
            WholeBatchRPNHead: "whole_batch" in speedups,
            SparseRPNHead: "sparse_rpn" in speedups,
            FastProposalRPNHead: "fast_proposals" in speedups,
        }
        accelerate(model, "rpn_head", conditions)

    roi_head = model.get("roi_head")
    if not roi_head or "num_stages" in roi_head:
        return
    is_single_level = get_module_class(roi_head.get("bbox_roi_extractor")) is SingleRoIExtractor
    conditions = {
        EmbeddingBagRoIExtractor: "roi_align" in speedups and is_single_level,
        # Stock extractors would round the boxes to the features' precision.
        Float32: bfloat16_heads,
    }
    accelerate(roi_head, "bbox_roi_extractor", conditions)
    if bfloat16_heads:
        accelerate(roi_head, "mask_roi_extractor", {Float32: bool(roi_head.get("mask_head"))})
        if _is_outlier_aware(roi_head):
            # The RoI head would add these mixins itself, but outside the autocast.
            roi_head.bbox_head = extend_box_heads(roi_head.bbox_head)
        accelerate(roi_head, "bbox_head", {Bfloat16: True})
    if "whole_batch" in speedups and inherits_methods(
        get_module_class(model), TwoStageDetector, "loss"
    ):
        mixin = GraphedDetector if "cuda_graphs" in speedups else StaticStepDetector
        model.update(add_mixins(model, [mixin], cuda_branches=cuda_branches))


def _is_outlier_aware(roi_head: ConfigDict) -> bool:
    return inherits_methods(get_module_class(roi_head), OutlierAwareRoIHead)


def _heads_support_bfloat16(model: ConfigDict) -> bool:
    roi_head = model.get("roi_head") or {}
    shares_extractor = roi_head.get("mask_head") and not roi_head.get("mask_roi_extractor")
    return (
        get_module_class(model.get("rpn_head")) is RPNHead
        and "num_stages" not in roi_head
        and inherits_methods(get_module_class(roi_head), StandardRoIHead, "_bbox_forward")
        and inherits_methods(get_module_class(roi_head.get("bbox_head")), ConvFCBBoxHead)
        and not roi_head.get("shared_head")
        and not shares_extractor
    )
