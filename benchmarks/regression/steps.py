"""Each method's training step, from one stored checkpoint on fixed batches."""

import copy
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import ffs_baselines.plugin  # noqa: F401
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.storage.model_directory import read_model

# isort: split
import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import FUNCTIONS, init_default_scope
from torch import Tensor, nn

from benchmarks.profile import ROOT
from benchmarks.regression import load_demo_config
from ffs_mmdet.acceleration.building import build_detector
from ffs_mmdet.acceleration.switches import Switches
from ffs_mmdet.utils.seeds import derive_seed

STORED_MODEL = ROOT / "tests/fixtures/v2/model"
BATCH_COUNT, IMAGES_PER_BATCH = 3, 4
_FASTER_RCNN_OVERRIDES = {
    "roi_head.bbox_head.fc_out_channels": 32,  # as in STORED_MODEL
    "roi_head.start_iter": 1,
    "roi_head.images_per_draw": 2,
    # An image has 128 anchors. These limits keep every anchor and every proposal, so neither
    # top-k, NMS nor random sampling makes a choice that rounding or a speed-up could change.
    "train_cfg.rpn.sampler.num": 256,
    "train_cfg.rpn_proposal": {"nms_pre": 128, "max_per_img": 128, "nms": {"iou_threshold": 1.0}},
    "train_cfg.rcnn.sampler": {"num": 512, "pos_fraction": 0.5},
}
_DINO_WEIGHT_NOISE = 0.05
_ADAM_SECOND_MOMENT = 1e-4


@dataclass(frozen=True)
class Case:
    """A method's demo config with `overrides` to its `model`.

    Args:
        reference: the case that takes the same step without the method's losses.
    """

    method: str
    reference: str | None = None
    overrides: Mapping[str, object] = field(default_factory=dict)


def _define_head_case(method: str, head: Mapping[str, object]) -> Case:
    return Case(method, "energy", {f"roi_head.{key}": value for key, value in head.items()})


def _define_ffs_case(head: Mapping[str, object]) -> Case:
    # The width is STORED_MODEL's. A draw per image raises the outliers' fraction of the loss.
    return _define_head_case("ffs", {"synthesizer.flow.width": 16, "images_per_draw": 1, **head})


def _define_vos_case(method: str, **synthesizer: object) -> Case:
    # No queue overflows, so the order of the RoIs is irrelevant.
    return _define_head_case(method, {"synthesizer": {"queue_length": 1000, **synthesizer}})


_NO_TANDEM_LOSSES = {"lambda_ta": 0.0, "lambda_tq": 0.0}
# A loss that is small relative to its method's other losses has a separate case.
CASES = {
    "energy": Case("energy"),
    "ffs": _define_ffs_case({}),
    "ffs_projection": _define_ffs_case({"synthesizer.sampler": {"type": "ProjectionSampler"}}),
    "ffs_original": _define_ffs_case({"recipe": "original"}),
    "ffs_paper": _define_ffs_case({"recipe": "paper"}),
    "ffs_mlp": _define_ffs_case({"outlier_loss": {"phi": "mlp", "weighted": False}}),
    "ffs_ce": _define_ffs_case({"outlier_loss": {"type": "CEOutlierLoss"}}),
    "ffs_jsd": _define_ffs_case({"outlier_loss": {"type": "JSDOutlierLoss"}}),
    "ffs_hinge": _define_ffs_case({"outlier_loss": {"type": "HingeOutlierLoss"}}),
    "vos": _define_vos_case("vos"),
    "vos_literal": _define_vos_case("vos", sampler="literal", samples=1000),
    # This ridge makes the class Gaussians overlap, so that draws are rejected.
    "vos_plus": _define_vos_case("vos_plus", ridge=30.0),
    "gan": Case("gan", "energy"),
    "csi": Case("csi", "energy"),
    # The contrast's sign matters only where the views' mean features differ: most in one image.
    "csi_contrast": Case(
        "csi", "energy", {"regulariser.rotation_weight": 0.0, "roi_head.images_per_draw": 1}
    ),
    "energy_clips": Case("stud", None, {"regulariser": None}),
    "stud": Case("stud", "energy_clips"),
    "dino": Case("dino"),
    "dbea_zero": Case("dbea_dino", None, {"bbox_head": {**_NO_TANDEM_LOSSES, "lambda_div": 0.0}}),
    "dbea": Case("dbea_dino", "dbea_zero"),
    "dbea_diversity": Case("dbea_dino", "dbea_zero", {"bbox_head": _NO_TANDEM_LOSSES}),
}


@cache
def _load_case_config(name: str) -> Config:
    config = load_demo_config(CASES[name].method)
    shared = _FASTER_RCNN_OVERRIDES if "roi_head" in config.model else {}
    overrides = {**shared, **CASES[name].overrides}
    config.merge_from_dict({f"model.{key}": value for key, value in overrides.items()})
    return config


def build_config(name: str) -> Config:
    return copy.deepcopy(_load_case_config(name))


def build_model(
    name: str, speedups: Switches = False, device: str = "cpu", *, cuda_branches: bool | None = None
) -> nn.Module:
    """Build the model of `CASES[name]` in training mode, with the same weights on any device.

    Weights that `STORED_MODEL` lacks, such as DINO's transformer, get a seeded initialization.
    """
    init_default_scope("mmdet")
    torch.manual_seed(0)
    # Random initialization depends on the memory layout, which `channels_last` changes.
    reference = MODELS.build(build_config(name).model)
    _initialize_weights(reference)
    model = build_detector(build_config(name).model, speedups, device, cuda_branches)
    model.load_state_dict(reference.state_dict())
    return model.train()


@torch.no_grad()
def _initialize_weights(model: Any) -> None:
    logger = MMLogger.get_current_instance()
    was_disabled, logger.disabled = logger.disabled, True  # init_weights logs every parameter
    model.init_weights()
    logger.disabled = was_disabled
    if not hasattr(model, "roi_head"):
        # DINO's zero-initialized layers would put abs() and bilinear sampling exactly on their
        # non-differentiable points, and would block the gradients of the layers before them.
        for key, parameter in model.named_parameters():
            noise = np.random.RandomState(derive_seed(key)).uniform(-1, 1, parameter.shape)
            parameter += _DINO_WEIGHT_NOISE * torch.from_numpy(noise)
    stored = MMDetectionModel(read_model(STORED_MODEL)).read_weights()
    for key, value in model.state_dict().items():
        if key in stored:
            value.copy_(stored[key])
        elif key.endswith(".moments"):
            # From zero moments, the GAN's first Adam step is the gradient's sign: discontinuous.
            value[1] = _ADAM_SECOND_MOMENT


def iterate_batches(name: str) -> Iterator[dict[str, Any]]:
    """Yield new copies of the `BATCH_COUNT` training batches of `CASES[name]`."""
    init_default_scope("mmdet")
    loader = build_config(name).train_dataloader
    dataset = DATASETS.build(loader.dataset)
    collate = FUNCTIONS.get(loader.get("collate_fn", {}).get("type", "pseudo_collate"))
    sample_count = IMAGES_PER_BATCH // (1 + getattr(dataset, "references", 0))
    for iteration in range(BATCH_COUNT):
        np.random.seed(iteration)
        random.seed(iteration)
        yield collate([dataset[i] for i in random.sample(range(len(dataset)), sample_count)])


def compute_update(model: Any, batches: Iterable[dict[str, Any]]) -> dict[str, Tensor]:
    """Return each parameter's change, on the CPU, from one SGD step at lr=1 over all `batches`.

    Gradients accumulate at fixed detector weights, so no step amplifies the rounding of another.
    The change includes what a method's internal optimizer does, such as the GAN's.
    """
    initial = {key: value.detach().clone() for key, value in model.named_parameters()}
    for iteration, batch in enumerate(batches):
        MessageHub.get_current_instance().update_info_dict({"iter": iteration, "seed": 0})
        torch.manual_seed(iteration)
        losses = model(**model.data_preprocessor(batch, True), mode="loss")
        model.parse_losses(losses)[0].backward()
    return {
        key: (value.detach() - initial[key] - (0 if value.grad is None else value.grad)).cpu()
        for key, value in model.named_parameters()
    }
