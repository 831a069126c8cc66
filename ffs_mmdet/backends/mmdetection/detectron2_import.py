"""Detectron2 checkpoints of the FFS, VOS and STUD authors, as model directories."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmdet.registry import MODELS
from mmengine.registry import init_default_scope
from torch import Tensor

import ffs_mmdet.plugin  # noqa: F401
from ffs_mmdet.datasets.formats.bdd100k import DETECTION_CLASSES
from ffs_mmdet.engine.model_files import check_weights, write_mmdetection_model
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.utils.errors import InputError

_DATASET_BY_CLASS_COUNT = {20: "voc", 8: "bdd", 10: "bdd", 40: "ytvis"}
_DETECTOR_KEY_PATTERN = re.compile(
    r"backbone\.|proposal_generator\.rpn_head\.|roi_heads\.box_(head|predictor)\."
)
_RESNET50_BLOCK_COUNTS, _REGNETX_BLOCK_COUNTS = (3, 4, 6, 3), (2, 5, 14, 2)
_CLASSIFIER_KEY = "roi_head.bbox_head.fc_cls.weight"


def build_layer_name_map() -> dict[str, str]:
    """Map each layer's name in Detectron2 to its name in MMDetection."""
    backbone_names = {
        "stem.conv1": "conv1",
        "stem.conv1.norm": "bn1",
        "stem.conv": "conv1",
        "stem.bn": "bn1",
    }
    resnet_layers = {"shortcut": "downsample.0", "shortcut.norm": "downsample.1"}
    regnet_layers = {"proj": "downsample.0", "bn": "downsample.1"}
    for number, letter in enumerate("abc", 1):
        resnet_layers |= {f"conv{number}": f"conv{number}", f"conv{number}.norm": f"bn{number}"}
        regnet_layers |= {f"f.{letter}": f"conv{number}", f"f.{letter}_bn": f"bn{number}"}
    names = {
        "proposal_generator.rpn_head.conv": "rpn_head.rpn_conv",
        "proposal_generator.rpn_head.objectness_logits": "rpn_head.rpn_cls",
        "proposal_generator.rpn_head.anchor_deltas": "rpn_head.rpn_reg",
        "roi_heads.box_head.fc1": "roi_head.bbox_head.shared_fcs.0",
        "roi_heads.box_head.fc2": "roi_head.bbox_head.shared_fcs.1",
        "roi_heads.box_predictor.cls_score": "roi_head.bbox_head.fc_cls",
        "roi_heads.box_predictor.bbox_pred": "roi_head.bbox_head.fc_reg",
    }
    block_counts = zip(_RESNET50_BLOCK_COUNTS, _REGNETX_BLOCK_COUNTS, strict=True)
    for stage, (resnet_block_count, regnet_block_count) in enumerate(block_counts):
        names[f"backbone.fpn_lateral{stage + 2}"] = f"neck.lateral_convs.{stage}.conv"
        names[f"backbone.fpn_output{stage + 2}"] = f"neck.fpn_convs.{stage}.conv"
        for source_name, target_name in resnet_layers.items():
            for block in range(resnet_block_count):
                target = f"layer{stage + 1}.{block}.{target_name}"
                backbone_names[f"res{stage + 2}.{block}.{source_name}"] = target
        for source_name, target_name in regnet_layers.items():
            for block in range(regnet_block_count):
                target = f"layer{stage + 1}.{block}.{target_name}"
                backbone_names[f"s{stage + 1}.b{block + 1}.{source_name}"] = target
    return names | {
        f"backbone.bottom_up.{source_name}": f"backbone.{target_name}"
        for source_name, target_name in backbone_names.items()
    }


def import_detectron2(
    content: Mapping[str, object], checkpoint: Path, output_directory: Path, classes: Sequence[str]
) -> None:
    """Write a model directory without the training-only modules, such as the flow and Phi.

    Args:
        classes: in the order of the logits. If empty, the class count identifies the dataset.
    """
    source_weights = content.get("model", content)
    if not isinstance(source_weights, Mapping):
        source_weights = {}
    weights = _convert_state_dict(source_weights, checkpoint)
    class_count = len(weights[_CLASSIFIER_KEY]) - 1
    if len(classes) != class_count and (classes or class_count not in _DATASET_BY_CLASS_COUNT):
        raise InputError(
            f"{checkpoint}: has {class_count} classes; name each, in order, with --class"
        )
    backbone = "regnetx" if any(".bottom_up.s1." in name for name in source_weights) else "r50"
    config = load_packaged_config(f"{backbone}_{_DATASET_BY_CLASS_COUNT.get(class_count, 'voc')}")
    # The authors' BDD100K tracking heads have the detection task's ten outputs. Two are never
    # trained, but they enter the energy, so they stay.
    config.classes = tuple(classes or (DETECTION_CLASSES if class_count == 10 else config.classes))
    config.model.roi_head.bbox_head.num_classes = class_count
    # An imported model is for checking published numbers, so it must round as Detectron2 does.
    config.speedups = {"default": False, "keep_freed_memory": True}
    for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
        loader.dataset.classes = config.classes
    init_default_scope("mmdet")
    check_weights(MODELS.build(config.model), weights, checkpoint)
    write_mmdetection_model(
        output_directory,
        config=config.to_dict(),
        weights=weights,
        classes=config.classes,
        training={"imported_from": checkpoint.name},
    )


def _convert_state_dict(source_weights: Mapping[str, object], origin: Path) -> dict[str, Tensor]:
    names, weights = build_layer_name_map(), {}
    for name, value in source_weights.items():
        name = str(name).removeprefix("module.")
        layer, _, parameter_name = name.rpartition(".")
        if layer in names and isinstance(value, Tensor):
            weights[f"{names[layer]}.{parameter_name}"] = value
        elif _DETECTOR_KEY_PATTERN.match(name):
            raise InputError(
                f"{origin}: {name} is not part of a Detectron2 Faster R-CNN on ResNet-50 or "
                "RegNetX-4.0GF"
            )
    if _CLASSIFIER_KEY not in weights:
        raise InputError(f"{origin}: contains no Detectron2 Faster R-CNN")
    return weights
