"""The fused GPU operators against torch's. Without a GPU, Triton's interpreter runs them."""

import pytest
import torch
from mmengine.registry import init_default_scope
from torchvision import ops

from ffs_mmdet.acceleration import building
from ffs_mmdet.acceleration.gpu_operators import AddAndActivate, align_rois, suppress_sorted_boxes
from tests.acceleration.detectors import build_accelerated, build_reference, make_random_batch
from tests.gpu.test_steps import compute_step
from tests.training import DEVICE, make_demo_config

pytest.importorskip("triton")
DTYPES = [torch.float32, torch.bfloat16] if DEVICE == "cuda" else [torch.float32]


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


def make_random_maps(*shape, dtype):
    maps = torch.randn(shape, dtype=dtype, device=DEVICE)
    return maps.contiguous(memory_format=torch.channels_last).requires_grad_()


def assert_same_values_and_gradients(actual, expected, inputs):
    grad = torch.randn_like(actual)
    tolerance = 1e-4 if actual.dtype == torch.float32 else 0.05
    torch.testing.assert_close(
        *([x, *torch.autograd.grad(x, inputs, grad)] for x in (actual, expected.to(actual.dtype))),
        rtol=tolerance,
        atol=tolerance,
    )


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(("has_shortcut", "relu"), [(False, False), (False, True), (True, True)])
def test_add_and_activate_matches_separate_operators(has_shortcut, relu, dtype):
    maps, shortcut = (make_random_maps(2, 80, 5, 7, dtype=dtype) for _ in range(2))
    bias = torch.randn(80, dtype=dtype, device=DEVICE, requires_grad=True)
    actual = AddAndActivate.apply(maps.clone(), bias, shortcut if has_shortcut else None, relu)
    expected = maps.float() + bias[:, None, None] + (shortcut if has_shortcut else 0)
    inputs = [maps, bias, shortcut][: 2 + has_shortcut]
    assert_same_values_and_gradients(actual, expected.relu() if relu else expected, inputs)


def test_add_and_activate_keeps_nan():
    maps = torch.full((1, 2, 1, 1), torch.nan, device=DEVICE)
    assert AddAndActivate.apply(maps, maps.new_zeros(2), None, True).isnan().all()


@pytest.mark.parametrize("iou_threshold", [0.3, 1.0])
def test_suppression_matches_torchvision(iou_threshold):
    corners, sizes = 50 * torch.rand(2, 3, 70, 2, device=DEVICE)
    boxes = torch.cat([corners, corners + sizes], dim=2)
    boxes[:, 60:] = boxes[:, :10]
    valid_mask = torch.rand_like(boxes[..., 0]) > boxes.new_tensor([[-1], [0.2], [1]])
    keep_mask = suppress_sorted_boxes(boxes, valid_mask, iou_threshold)
    for group_boxes, is_valid, is_kept in zip(
        boxes.cpu(), valid_mask.cpu(), keep_mask, strict=True
    ):
        (indices,) = torch.where(is_valid)
        expected = indices[ops.nms(group_boxes[indices], -indices.float(), iou_threshold)]
        assert is_kept.nonzero()[:, 0].tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_matches_torchvision(sampling_ratio, dtype):
    levels = [make_random_maps(2, 5, *shape, dtype=dtype) for shape in ((9, 12), (5, 6))]
    # The whole image, boxes that cross each edge, an empty box, and one that is outside.
    corners = [[0, 0, 48, 36], [-9, -7, 11, 13], [30.5, 21, 60, 47], [8, 8, 8, 8], [70, 5, 80, 9]]
    boxes = torch.tensor([corners] * 2, device=DEVICE)
    box_levels, scales = torch.arange(10, device=DEVICE) % 2, [1 / 4, 1 / 8]
    actual = align_rois(levels, boxes, box_levels, (2, 3), scales, sampling_ratio)
    expected = sum(
        ops.roi_align(level.float(), list(boxes), (2, 3), scales[index], sampling_ratio, True)
        * (box_levels == index).view(-1, 1, 1, 1)
        for index, level in enumerate(levels)
    )
    assert_same_values_and_gradients(actual, expected, levels)


def test_a_step_is_the_same_with_and_without_the_operators(monkeypatch):
    monkeypatch.setattr(building, "supports_triton", lambda _: True)
    init_default_scope("mmdet")
    config = make_demo_config("energy", **{"model.train_cfg.rcnn.sampler.num": 4}).model
    config.roi_head.bbox_roi_extractor.roi_layer.output_size = 2
    config.roi_head.bbox_head.roi_feat_size = 2
    reference = build_reference(config, DEVICE)
    models = [
        build_accelerated(config, reference, {"mixed_precision": False, "triton_kernels": on}, True)
        for on in (True, False)
    ]
    assert [model.triton_kernels for model in models] == [True, False]
    steps = [compute_step(model, make_random_batch((1,), (32, 32))) for model in models]
    torch.testing.assert_close(*steps, rtol=1e-3, atol=1e-3)
