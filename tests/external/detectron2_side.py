"""Runs in Detectron2's environment: saves a random detector, and its detections on an image."""

import sys
from pathlib import Path

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import BACKBONE_REGISTRY, FPN
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from detectron2.modeling.backbone.regnet import RegNet, ResBottleneckBlock, SimpleStem
from detectron2.modeling.roi_heads import fast_rcnn

from benchmarks.speed.detectron2_worker import detectron2_config


@BACKBONE_REGISTRY.register()
def build_regnetx(_config, _shape):
    stages = ["s1", "s2", "s3", "s4"]
    shape = {"depth": 23, "w_a": 38.65, "w_0": 96, "w_m": 2.43, "group_width": 40}
    blocks = {"stem_class": SimpleStem, "stem_width": 32, "block_class": ResBottleneckBlock}
    bottom_up = RegNet(**shape, **blocks, norm="FrozenBN", out_features=stages)
    return FPN(bottom_up, stages, 256, top_block=LastLevelMaxPool())


def calibrate_batch_norm(layer, inputs):
    """Default random weights detect nothing, and would leave BatchNorm untested."""
    layer.running_mean.copy_(inputs[0].mean(dim=(0, 2, 3)))
    layer.running_var.copy_(inputs[0].var(dim=(0, 2, 3)) + 1e-3)
    layer.weight.uniform_(0.2, 0.6)
    layer.bias.uniform_(-0.2, 0.3)


backbone, image, output_directory = sys.argv[1], sys.argv[2], Path(sys.argv[3])
config = detectron2_config("paper")
if backbone == "regnetx":
    config.MODEL.BACKBONE.NAME, config.MODEL.PIXEL_STD = "build_regnetx", [57.375, 57.12, 58.395]
torch.manual_seed(0)
predictor, image = DefaultPredictor(config), read_image(image, "BGR")
model, captured = predictor.model, {}
heads = model.proposal_generator.rpn_head, model.roi_heads.box_predictor
for layer in (
    heads[0].objectness_logits,
    heads[0].anchor_deltas,
    heads[1].cls_score,
    heads[1].bbox_pred,
):
    torch.nn.init.normal_(layer.weight, std=0.05)
norm_layers = [module for module in model.modules() if isinstance(module, FrozenBatchNorm2d)]
hooks = [module.register_forward_pre_hook(calibrate_batch_norm) for module in norm_layers]
predictor(image)
for hook in hooks:
    hook.remove()

select_detections = fast_rcnn.fast_rcnn_inference_single_image


def select_with_logits(*arguments):
    instances, roi_indices = select_detections(*arguments)
    instances.logits = captured["logits"][roi_indices]
    return instances, roi_indices


fast_rcnn.fast_rcnn_inference_single_image = select_with_logits
heads[1].cls_score.register_forward_hook(lambda _, __, logits: captured.update(logits=logits))
detections = predictor(image)["instances"]
columns = {
    "box": detections.pred_boxes.tensor,
    "label": detections.pred_classes,
    "logits": detections.logits,
}
torch.save(columns, output_directory / "detections.pth")
DetectionCheckpointer(model, str(output_directory)).save("model_final", iteration=1)
