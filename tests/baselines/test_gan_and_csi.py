import copy
import math

import pytest
import torch
from torch.nn import functional as F

from ffs_baselines.csi import compute_view_contrast, rotate_image_and_boxes
from ffs_baselines.gan import networks
from ffs_baselines.gan.regulariser import compute_kl_to_uniform
from tests.training import build_model_and_batch, compute_losses, make_demo_config


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotated_box_encloses_its_object(quarter_turns):
    image = torch.zeros(3, 20, 30)
    image[:, 2:7, 4:15] = 1
    rotated, boxes = rotate_image_and_boxes(image, torch.tensor([[4, 2, 15, 7]]), quarter_turns)
    left, top, right, bottom = boxes[0].tolist()
    assert (
        rotated[:, top:bottom, left:right].sum()
        == image.sum()
        == 3 * (right - left) * (bottom - top)
    )


def test_view_contrast_is_bce_on_cosines():
    features = torch.randn(5, 4)
    cosines = F.cosine_similarity(features[:, None], features[None], dim=2)
    targets = torch.block_diag(torch.ones(2, 2), torch.ones(3, 3))
    expected = F.binary_cross_entropy_with_logits(cosines / 0.5, targets)
    torch.testing.assert_close(compute_view_contrast(features[:2], features[2:], 0.5), expected)


def test_kl_to_uniform_matches_closed_form():
    actual = compute_kl_to_uniform(torch.tensor([[1.0, 3.0]]).log())
    assert actual.item() == pytest.approx((math.log(2) + math.log(2 / 3)) / 2)


def test_self_optimizing_network_matches_torch_adam():
    actual = networks.SelfOptimizingNetwork(networks.build_discriminator(4), lr=1e-3)
    expected = copy.deepcopy(actual.network).requires_grad_()
    optimizer = torch.optim.Adam(expected.parameters(), 1e-3, betas=(0.5, 0.999))
    for images in torch.rand(3, 2, 3, 32, 32):
        with actual.enable_gradients():
            actual.step_optimizer(actual(images).sum())
        optimizer.zero_grad()
        expected(images).sum().backward()
        optimizer.step()
    torch.testing.assert_close(actual.network.state_dict(), expected.state_dict())


def test_gan_optimizers_update_only_gan_parameters(tmp_path):
    model, batch = build_model_and_batch(make_demo_config("gan"), tmp_path, 0)
    initial = {name: parameter.clone() for name, parameter in model.named_parameters()}
    compute_losses(model, batch)
    updated_names = {
        name
        for name, parameter in model.named_parameters()
        if not torch.equal(parameter, initial[name])
    }
    assert updated_names == {name for name in initial if name.startswith("regulariser.")}
    assert all(parameter.grad is None for parameter in model.parameters())
