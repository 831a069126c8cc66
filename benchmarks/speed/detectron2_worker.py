"""Detectron2's Faster R-CNN. This runs in Detectron2's environment, without our package."""

from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from benchmarks.speed.serving import serve_requests

# fmt: off
_PAPER = [
    "MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone",
    "MODEL.RESNETS.OUT_FEATURES", ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.IN_FEATURES", ["res2", "res3", "res4", "res5"],
    "MODEL.ANCHOR_GENERATOR.SIZES", [[32], [64], [128], [256], [512]],
    "MODEL.RPN.IN_FEATURES", ["p2", "p3", "p4", "p5", "p6"],
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN", 2000, "MODEL.RPN.POST_NMS_TOPK_TRAIN", 1000,
    "MODEL.RPN.PRE_NMS_TOPK_TEST", 1000, "MODEL.RPN.POST_NMS_TOPK_TEST", 1000,
    "MODEL.ROI_HEADS.NAME", "StandardROIHeads", "MODEL.ROI_HEADS.NUM_CLASSES", 20,
    "MODEL.ROI_HEADS.IN_FEATURES", ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead", "MODEL.ROI_BOX_HEAD.NUM_FC", 2,
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 7,
]
_MINI = [
    "MODEL.PIXEL_STD", [57.375, 57.12, 58.395],
    "MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.RES2_OUT_CHANNELS", 64,
    "MODEL.RESNETS.OUT_FEATURES", ["res3", "res4", "res5"],
    "MODEL.FPN.IN_FEATURES", ["res3", "res4", "res5"], "MODEL.FPN.OUT_CHANNELS", 96,
    "MODEL.ANCHOR_GENERATOR.SIZES", [[32], [64], [128], [224]],
    "MODEL.RPN.IN_FEATURES", ["p3", "p4", "p5", "p6"], "MODEL.RPN.BATCH_SIZE_PER_IMAGE", 128,
    "MODEL.RPN.PRE_NMS_TOPK_TRAIN", 300, "MODEL.RPN.POST_NMS_TOPK_TRAIN", 200,
    "MODEL.RPN.PRE_NMS_TOPK_TEST", 300, "MODEL.RPN.POST_NMS_TOPK_TEST", 150,
    "MODEL.ROI_HEADS.IN_FEATURES", ["p3", "p4", "p5"], "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 64,
    "MODEL.ROI_BOX_HEAD.FC_DIM", 512, "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO", 2,
]
# fmt: on


def detectron2_config(size: str) -> Any:
    config = get_cfg()
    config.merge_from_list(_PAPER + (_MINI if size == "mini" else []))
    config.MODEL.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    return config


def prepare_workload(job: dict[str, Any]) -> Callable[[], object]:
    model = build_model(detectron2_config(job["size"])).train(job["train"])
    weights = job.pop("weights")
    layers = {name: name.rpartition(".") for name in model.state_dict()}
    model.load_state_dict(
        {
            name: weights[f"{job['layers'][layer]}.{part}"]
            for name, (layer, _, part) in layers.items()
        }
    )
    batch = [
        {"image": image, "instances": Instances(image.shape[1:], gt_boxes=Boxes(b), gt_classes=c)}
        for image, b, c in zip(job["images"], job["boxes"], job["labels"], strict=True)
    ]
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    settings = dict(job["optimizer"])
    optimizer = getattr(torch.optim, settings.pop("type"))(trainable, **settings)
    autocast = torch.autocast(model.device.type, torch.bfloat16, enabled=job["bf16"])

    def train() -> None:
        with EventStorage(), autocast:
            loss = torch.stack(list(model(batch).values())).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def infer() -> None:
        with torch.no_grad(), autocast:
            model(batch[:1])

    return train if job["train"] else infer


if __name__ == "__main__":
    serve_requests(prepare_workload)
