"""The substitutes that DINO calls on a GPU, through mmcv's own autograd functions."""

import torch
from mmcv.ops.focal_loss import sigmoid_focal_loss
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss


def test_deformable_attention_gradient_matches_finite_differences():
    torch.manual_seed(0)
    shapes, starts = torch.tensor([[3, 2], [2, 1]]), torch.tensor([0, 6])
    sizes = ((1, 8, 2, 3), (1, 2, 2, 2, 2, 2), (1, 2, 2, 2, 2))
    inputs = [torch.rand(size, dtype=torch.float64, requires_grad=True) for size in sizes]

    def compute_attention(value, sampling_locations, weights):
        return MultiScaleDeformableAttnFunction.apply(
            value, shapes, starts, sampling_locations, weights, 64
        )

    assert torch.autograd.gradcheck(compute_attention, inputs)


def test_focal_loss_matches_mmdetection():
    logits, labels = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 2, 3, 1])
    actual = sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, "sum")
    expected = py_sigmoid_focal_loss(logits, torch.eye(4)[labels, :3], reduction="sum")
    assert torch.allclose(actual, expected)
    assert torch.allclose(
        *(torch.autograd.grad(loss, logits)[0] for loss in (actual, expected)), atol=1e-6
    )
