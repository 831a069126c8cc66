"""Each exact speed-up gives the outputs and gradients of what it replaces."""

import copy

import pytest
import torch
from mmdet.models.roi_heads import SingleRoIExtractor
from mmengine.registry import init_default_scope

from ffs_mmdet.acceleration import backbone as fused_backbone
from ffs_mmdet.acceleration import building, common, linear
from ffs_mmdet.acceleration.building import build_detector, get_acceleration
from ffs_mmdet.acceleration.narrow_convolution import replace_narrow_convolutions
from ffs_mmdet.acceleration.roi_align import EmbeddingBagRoIExtractor
from ffs_mmdet.acceleration.switches import SPEEDUPS, resolve_speedups
from ffs_mmdet.engine.prediction import predict_batch
from ffs_mmdet.utils.errors import InputError
from tests.acceleration.detectors import (
    assert_close,
    build_accelerated,
    build_reference,
    enable_only,
    make_irregular_batch,
    make_narrow_config,
)
from tests.training import compute_losses, make_demo_config, train_model

INEXACT = ("mixed_precision", "keep_freed_memory", "whole_batch", "fused_optimizer")
EXACT = [name for name in SPEEDUPS if name not in INEXACT]


@pytest.mark.parametrize("backbone", ["r50", "regnetx"])
@pytest.mark.parametrize(
    ("names", "cuda_branches"),
    [*(([name], False) for name in EXACT), (EXACT, False), (EXACT, True)],
    ids=[*EXACT, "all", "all-cuda-branches"],
)
def test_same_losses_gradients_and_detections(backbone, names, cuda_branches, monkeypatch):
    monkeypatch.setattr(linear, "_MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(common, "_MIN_SPLIT_BYTES", 1)
    config = make_narrow_config(backbone)
    reference, batch = build_reference(config), make_irregular_batch()
    accelerated = build_accelerated(config, reference, enable_only(*names), cuda_branches)
    if not get_acceleration(accelerated).speedups:
        pytest.skip("not used on this hardware")
    logged, detections = [], []
    for model in (accelerated, reference):
        torch.manual_seed(0)
        total, losses = model.parse_losses(compute_losses(model.train(), batch))
        total.backward()
        logged.append(losses)
        with torch.no_grad():
            detections.append(
                [
                    sample.pred_instances
                    for sample in predict_batch(model.eval(), copy.deepcopy(batch))
                ]
            )
    for name, expected in logged[1].items():
        assert_close(logged[0][name], expected)
    for actual, expected in zip(accelerated.parameters(), reference.parameters(), strict=True):
        if expected.grad is not None:
            # Rounding can flip a ReLU's sign, which changes a few elements by more than rounding.
            assert (actual.grad - expected.grad).norm() <= 2e-2 * expected.grad.norm()
    for actual, expected in zip(*detections, strict=True):
        assert len(expected)
        assert_close(actual.bboxes, expected.bboxes)
        assert_close(actual.logits, expected.logits)


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("count", [0, 300])
def test_roi_align_matches_torchvision(ratio, count):
    init_default_scope("mmdet")
    torch.manual_seed(0)
    layer = {"type": "RoIAlign", "output_size": (7, 5), "sampling_ratio": ratio}
    config = {"roi_layer": layer, "out_channels": 3, "featmap_strides": [4, 8]}
    reference, accelerated = SingleRoIExtractor(**config), EmbeddingBagRoIExtractor(**config)
    levels = [torch.randn(2, 3, *shape, requires_grad=True) for shape in ((37, 23), (19, 12))]
    corners = torch.rand(count, 2) * 260 - 80
    sizes = torch.rand(count, 2) ** 2 * 300 * (torch.rand(count, 2) > 0.05)
    rois = torch.cat([torch.randint(2, (count, 1)), corners, corners + sizes], dim=1)
    actual, expected = accelerated(levels, rois), reference(levels, rois)
    assert_close(actual, expected)
    weights = torch.randn_like(expected)
    if count:
        gradients = (
            torch.autograd.grad((maps * weights).sum(), levels) for maps in (actual, expected)
        )
        for pair in zip(*gradients, strict=True):
            assert_close(*pair)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (7, 8), (16, 9)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_integer_max_pooling_matches_float(shape, dtype):
    values = torch.randn(2, 3, *shape).relu().to(dtype)
    assert torch.equal(fused_backbone._pool_activations(values), torch.max_pool2d(values, 3, 2, 1))


def test_changing_weights_invalidates_the_weight_cache():
    config = make_narrow_config("r50")
    model = build_accelerated(config, build_reference(config), {"mixed_precision": False}).eval()
    batch = make_irregular_batch()
    with torch.no_grad():
        before = model.test_step(copy.deepcopy(batch))[0].pred_instances.scores
        model.backbone.layer2[0].bn1.running_var *= 4
        assert not torch.equal(before, model.test_step(batch)[0].pred_instances.scores)


@pytest.mark.parametrize("channels", range(1, 9))
def test_narrow_strided_convolutions_have_correct_gradients(channels):
    """Without the replacement, 2 to 7 channels abort the process on an AVX2 CPU."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(channels, 16, 1, stride=2))
    reference = copy.deepcopy(model).double()
    replace_narrow_convolutions(model.to(memory_format=torch.channels_last))
    for side in (16, 17, 32):
        images = torch.randn(4, channels, side, side).contiguous(memory_format=torch.channels_last)
        model(images).square().sum().backward()
        reference(images.double()).square().sum().backward()
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert_close(actual.grad.double(), expected.grad)


def test_mixed_precision_falls_back_to_fp32_without_bf16(monkeypatch):
    monkeypatch.setattr(building, "has_fast_bf16", lambda device: False)
    detector = build_detector(make_narrow_config("r50"))
    assert "mixed_precision" not in get_acceleration(detector).speedups


def test_an_opt_in_speedup_is_on_only_by_name():
    for switches in (None, True, {}, {"default": True}):
        assert set(SPEEDUPS) - set(resolve_speedups(switches)) == {"triton_kernels", "cuda_graphs"}
    assert resolve_speedups(enable_only("cuda_graphs")) == ["cuda_graphs"]


def test_an_unknown_speedup_is_named():
    with pytest.raises(InputError, match="no speed-up 'warp'"):
        resolve_speedups({"warp": True})


@pytest.mark.parametrize("trained_with", [True, False])
def test_weights_load_with_and_without_speedups(trained_with, tmp_path):
    model = train_model(make_demo_config("ffs", speedups=trained_with), tmp_path)
    images = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        accelerated, reference = (
            model.build_detector(speedups).extract_feat(images)[0] for speedups in (True, False)
        )
    torch.testing.assert_close(
        accelerated.float(), reference, rtol=0.05, atol=0.05 * reference.abs().max()
    )
