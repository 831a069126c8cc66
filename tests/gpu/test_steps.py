"""Each method's training step on the CUDA branches against the unaccelerated step."""

import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MessageHub
from mmengine.registry import init_default_scope

from benchmarks.profile import ROOT
from ffs_mmdet.acceleration.building import build_detector, get_acceleration
from ffs_mmdet.utils.device import has_fast_bf16
from tests.acceleration.detectors import (
    build_accelerated,
    build_reference,
    make_irregular_batch,
    make_narrow_config,
    make_random_batch,
)
from tests.training import DEVICE, METHODS, build_test_runner, compute_losses, make_demo_config

# The two paths draw different random numbers and round differently. So every anchor is sampled and
# becomes a proposal, every proposal is sampled, and the proposals are the unshifted anchors.
ALL_PROPOSALS = {
    "nms_pre": 5000,
    "max_per_img": 10_000,
    "nms": {"type": "nms", "iou_threshold": 1.0},
}
PROJECTION = {"type": "ProjectionSampler", "max_steps": 3}
VARIANTS = {
    **{method: (method, {}) for method in (*METHODS, "dino", "dbea_dino")},
    "stud": ("stud", {"model.regulariser": {"objectness": 1.0, "energy_band": (0, 1)}}),
    "ffs-original": ("ffs", {"model.roi_head.recipe": "original"}),
    "ffs-hinge": ("ffs", {"model.roi_head.outlier_loss": {"type": "HingeOutlierLoss"}}),
    "ffs-paper": ("ffs", {"model.roi_head.recipe": "paper"}),
    "ffs-projection": ("ffs", {"model.roi_head.synthesizer.sampler": PROJECTION}),
}
# Relative errors of each loss and of each module's gradient. In float32 both are near 1e-6, but one
# ReLU input that rounds across zero changes the gradient of a small feature map by up to 3%.
TOLERANCES = {"fp32": (1e-3, 5e-2), "bf16": (0.1, 0.25)}
# Rounding to bfloat16 changes which queries DINO selects and matches; its error is near 0.4.
DINO_BF16_GRADIENT_TOLERANCE = 0.75


@pytest.fixture(params=TOLERANCES)
def precision(request):
    if request.param == "bf16" and not has_fast_bf16(DEVICE):
        pytest.skip("the device has no native bfloat16")
    return request.param


def sample_everything(model_config):
    train_config = model_config.train_cfg
    train_config.rpn.sampler.num = train_config.rcnn.sampler.num = 100_000
    train_config.rpn_proposal.update(ALL_PROPOSALS)


def compute_step(model, batch):
    """The logged values, and one flat gradient for each module two levels below the detector."""
    torch.manual_seed(0)
    total, logged = model.parse_losses(compute_losses(model.train(), batch))
    total.backward()
    gradients = {}
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            gradients.setdefault(".".join(name.split(".")[:2]), []).append(parameter.grad.flatten())
    return logged, {name: torch.cat(parts) for name, parts in gradients.items()}


def assert_same_step(config, reference, batch, precision, has_inliers=True):
    if hasattr(reference, "rpn_head"):
        for parameter in reference.rpn_head.rpn_reg.parameters():
            torch.nn.init.zeros_(parameter)
    speedups = {"mixed_precision": precision == "bf16"}
    accelerated = build_accelerated(config, reference, speedups, cuda_branches=True)
    applied = get_acceleration(accelerated).speedups
    assert "whole_batch" in applied
    assert "roi_align" not in applied
    for module in accelerated.modules():
        if hasattr(getattr(module, "sampler", None), "early_exit"):
            module.sampler.early_exit = False
    losses, gradients = compute_step(accelerated, batch)
    expected_losses, expected_gradients = compute_step(reference, batch)
    loss_tolerance, gradient_tolerance = TOLERANCES[precision]
    if precision == "bf16" and "num_queries" in config:
        gradient_tolerance = DINO_BF16_GRADIENT_TOLERANCE
    if has_inliers:
        assert losses.keys() == expected_losses.keys()
        assert gradients.keys() == expected_gradients.keys()
    # Without inliers, only the static step logs a draw's statistics, and has gradients of 0.
    assert losses.keys() - {"energy_gap", "outlier_nll"} <= expected_losses.keys() <= losses.keys()
    for name in (name for name in expected_losses if "loss" in name or precision == "fp32"):
        expected = pytest.approx(expected_losses[name].item(), rel=loss_tolerance, abs=1e-6)
        assert losses[name].item() == expected, name
    assert not any(gradients[name].any() for name in gradients.keys() - expected_gradients.keys())
    for name, expected in expected_gradients.items():
        error = (gradients[name] - expected).norm()
        assert error <= gradient_tolerance * expected.norm() + 1e-7, name


@pytest.mark.parametrize(("method", "overrides"), VARIANTS.values(), ids=VARIANTS)
def test_method_step_matches_unaccelerated(method, overrides, precision, tmp_path):
    if "dino" in method:
        config = Config.fromfile(ROOT / f"configs/{method}/{method}_tiny_demo.py")
    else:
        config = make_demo_config(method, **overrides)
        sample_everything(config.model)
    config.train_dataloader.num_workers = 0
    batch = next(iter(build_test_runner(config, tmp_path).train_dataloader))
    reference = build_detector(config.model, False)
    reference.init_weights()
    MessageHub.get_current_instance().update_info("iter", 3)
    assert_same_step(config.model, reference.to(DEVICE), batch, precision)


@pytest.mark.parametrize("backbone", ["r50", "regnetx"])
def test_paper_detector_step_matches_unaccelerated(backbone, precision):
    config = make_narrow_config(backbone)
    sample_everything(config)
    assert_same_step(config, build_reference(config, DEVICE), make_irregular_batch(), precision)


@pytest.mark.parametrize("object_counts", [(0, 0, 0), (70, 0, 1), (2, 0, 3, 1, 1)], ids=str)
@pytest.mark.parametrize("method", ["ffs", "vos"])
def test_static_step_matches_unaccelerated_on_empty_and_crowded_images(method, object_counts):
    init_default_scope("mmdet")
    config = make_demo_config(method, **{"model.roi_head.images_per_draw": 2}).model
    sample_everything(config)
    reference = build_reference(config, DEVICE)
    MessageHub.get_current_instance().update_info("iter", 3)
    batch = make_random_batch(object_counts)
    assert_same_step(config, reference, batch, "fp32", has_inliers=any(object_counts))
