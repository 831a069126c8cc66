"""Small detectors and a batch for comparing speed-ups with MMDetection's code."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from ffs_mmdet.acceleration.building import build_detector
from ffs_mmdet.engine.packaged_configs import load_packaged_config

REGNET = {"w0": 16, "wa": 24.0, "wm": 2.0, "group_w": 8, "depth": 6, "bot_mul": 1.0}


def assert_close(actual, expected):
    scale = expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-4 * scale + 1e-7)


def enable_only(*names):
    return {"default": False, **dict.fromkeys(names, True)}


def make_narrow_config(backbone):
    """The model config of the paper's detector, with few channels."""
    init_default_scope("mmdet")
    config = load_packaged_config(f"{backbone}_voc").model
    narrow = {"r50": {"stem_channels": 8, "base_channels": 4}, "regnetx": {"arch": REGNET}}
    config.backbone.update(narrow[backbone], init_cfg=None)
    config.data_preprocessor.update(std=[60.0] * 3, pad_size_divisor=1)
    levels = MODELS.build(config.backbone)(torch.zeros(2, 3, 32, 32))
    config.neck.update(in_channels=[level.shape[1] for level in levels], out_channels=8)
    config.rpn_head.update(in_channels=8, feat_channels=8)
    config.roi_head.bbox_roi_extractor.out_channels = config.roi_head.bbox_head.in_channels = 8
    config.roi_head.bbox_head.fc_out_channels = 32
    config.train_cfg.rpn_proposal.max_per_img = config.test_cfg.rpn.max_per_img = 30
    config.test_cfg.rcnn.max_per_img = 10
    return config


def build_reference(config, device="cpu"):
    """A detector without speed-ups, whose BatchNorm layers are not the identity."""
    torch.manual_seed(0)
    model = build_detector(config, False, device)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.weight.data, layer.running_var):
                tensor.uniform_(0.5, 1.5)
            for tensor in (layer.bias.data, layer.running_mean):
                tensor.uniform_(-0.3, 0.3)
        elif isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return model


def build_accelerated(config, reference, speedups, cuda_branches=False):
    """A detector with `speedups` and the weights of `reference`."""
    model = build_detector(config, speedups, next(reference.parameters()).device, cuda_branches)
    model.load_state_dict(reference.state_dict())
    return model


def make_irregular_batch():
    """Odd sizes, a box that crosses the edge, and an image without boxes."""
    batch = {"inputs": [], "data_samples": []}
    boxes = torch.tensor([[5.0, 7, 60, 50], [40, -6, 99, 70]])
    for shape, count in (((67, 91), 2), ((67, 91), 0), ((75, 53), 1)):
        sample = DetDataSample(
            metainfo={"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)}
        )
        sample.gt_instances = InstanceData(bboxes=boxes[:count], labels=torch.arange(count))
        batch["inputs"].append(torch.randint(256, (3, *shape), dtype=torch.uint8))
        batch["data_samples"].append(sample)
    return batch


def make_random_batch(object_counts, shape=(64, 64)):
    generator = torch.Generator().manual_seed(0)
    batch = {"inputs": [], "data_samples": []}
    for count in object_counts:
        corners, sizes = torch.rand(2, count, 2, generator=generator) * min(shape) / 2.5
        sample = DetDataSample(metainfo={"img_shape": shape})
        sample.gt_instances = InstanceData(
            bboxes=torch.cat([corners, corners + sizes + 8], dim=1), labels=torch.arange(count) % 3
        )
        pixels = torch.randint(256, (3, *shape), dtype=torch.uint8, generator=generator)
        batch["inputs"].append(pixels)
        batch["data_samples"].append(sample)
    return batch
