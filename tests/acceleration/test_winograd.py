"""Winograd's convolution against torch's in float64."""

import pytest
import torch
from torch import nn

from ffs_mmdet.acceleration import winograd
from ffs_mmdet.acceleration.convolution import convolve_fused
from ffs_mmdet.layers.onednn import has_onednn

pytestmark = pytest.mark.skipif(not has_onednn(), reason="it needs oneDNN")


@pytest.fixture(autouse=True)
def use_winograd_on_small_inputs(monkeypatch):
    settings = {"_IS_FASTER": True, "_MIN_CHANNELS": 1, "_MIN_TILES": 6, "_TILES_PER_CHUNK": 8}
    for name, value in settings.items():
        monkeypatch.setattr(winograd, name, value)


@pytest.mark.parametrize("shape", [(7, 1, 1), (3, 4, 12), (2, 13, 18), (1, 23, 41)], ids=str)
def test_output_and_gradients_match_the_direct_convolution(shape):
    torch.manual_seed(0)
    conv = nn.Conv2d(5, 7, 3, padding=1)
    x, shortcut = (torch.randn(shape[0], c, *shape[1:], requires_grad=True) for c in (5, 7))
    assert winograd.is_winograd_faster(conv, x)
    actual = convolve_fused(conv, x, onednn=True, relu=True, shortcut=shortcut)
    direct = torch.conv2d(x.double(), conv.weight.double(), conv.bias.double(), padding=1)
    expected = (direct + shortcut).relu().float()
    grad, inputs = torch.randn_like(expected), (x, shortcut, conv.weight, conv.bias)
    results = ((y, *torch.autograd.grad(y, inputs, grad)) for y in (actual, expected))
    for value, expected_value in zip(*results, strict=True):
        assert (value - expected_value).norm() <= 1e-5 * expected_value.norm()


def test_a_fused_optimizer_step_leaves_no_stale_weights_in_the_cache():
    conv, large, small = (
        nn.Conv2d(2, 2, 3, padding=1),
        torch.ones(1, 2, 12, 12),
        torch.ones(1, 2, 4, 4),
    )
    with torch.no_grad():
        convolve_fused(conv.eval(), small, onednn=True)
    convolve_fused(conv.train(), large, onednn=True).sum().backward()
    torch.optim.SGD(conv.parameters(), lr=1, fused=True).step()
    with torch.no_grad():
        torch.testing.assert_close(convolve_fused(conv.eval(), small, onednn=True), conv(small))
