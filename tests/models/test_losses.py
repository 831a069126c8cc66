import math

import pytest
import torch
from mmdet.registry import MODELS
from scipy.spatial.distance import jensenshannon

from ffs_mmdet.layers.energy import WeightedEnergy, compute_energy
from ffs_mmdet.models import outlier_losses as losses
from tests.training import list_registered_subclasses


def make_logits(*rows):
    """Take exp(logit) per class, and append a background logit that the energy must ignore."""
    return torch.tensor([[*row, 5.0] for row in rows]).log()


def build_weighted_energy(*weights):
    module = WeightedEnergy(len(weights))
    module.weight.data = torch.tensor(weights)
    return module


def test_energy_ignores_background():
    assert compute_energy(make_logits([1, 3])).item() == pytest.approx(-math.log(4))


@pytest.mark.parametrize(
    ("weights", "temperature", "expected"),
    [
        ((0.5, 2.0), 1, -math.log(0.5 * 4 + 2 * 9)),
        ((0.5, 2.0), 2, -2 * math.log(0.5 * 2 + 2 * 3)),
        ((0.5, -1.0), 1, -math.log(0.5 * 4)),
    ],
)
def test_weighted_energy(weights, temperature, expected):
    assert build_weighted_energy(*weights)(
        make_logits([4, 9]), temperature
    ).item() == pytest.approx(expected)


@pytest.mark.parametrize("weights", [(0.0, 0.0), (1.0, 0.0), (-1.0, -2.0)])
@pytest.mark.parametrize("temperature", [0.01, 1, 40])
def test_weights_of_zero_stay_finite(weights, temperature):
    module, values = build_weighted_energy(*weights), make_logits([4, 9000]).requires_grad_()
    result = module(values, temperature).sum()
    result.backward()
    assert all(tensor.isfinite().all() for tensor in (result, values.grad, module.weight.grad))


@pytest.mark.parametrize(
    ("balanced", "expected"),
    [
        (False, -(math.log(4 / 5) + math.log(2 / 3) + math.log(1 / 4)) / 3),
        (True, -(math.log(4 / 5) + math.log(2 / 3)) / 2 - math.log(1 / 4)),
    ],
)
def test_bce_matches_closed_form(balanced, expected):
    """With this Phi, the odds of being an inlier are the sum of exp(logit)."""
    loss = losses.BCEOutlierLoss(num_classes=2, balanced=balanced)
    loss.weighted_energy = build_weighted_energy(1.0, 1.0)
    loss.phi.weight.data, loss.phi.bias.data = torch.tensor([[0.0], [1.0]]), torch.zeros(2)
    assert loss(make_logits([1, 3], [1, 1]), make_logits([2, 1])).item() == pytest.approx(expected)


def test_bce_with_the_mlp():
    loss = losses.BCEOutlierLoss(num_classes=2, phi="mlp", weighted=False)
    outputs = loss.phi(torch.tensor([[4.0], [3.0]]).log())[:, 0]
    expected = torch.nn.functional.binary_cross_entropy_with_logits(outputs, torch.tensor([1.0, 0]))
    torch.testing.assert_close(loss(make_logits([1, 3]), make_logits([2, 1])), expected)


def test_ce_targets_background():
    loss = losses.CEOutlierLoss(num_classes=2)(make_logits([1, 1]), make_logits([2, 3]))
    assert loss.item() == pytest.approx(math.log(2))


def test_jsd_matches_scipy():
    loss = losses.JSDOutlierLoss(num_classes=2)(make_logits([1, 1]), make_logits([1, 3]))
    expected = (math.log(2 / 3) / 4 + 0.75 * math.log(1.2) + math.log(4 / 3 * 0.8) / 2) / 2
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert expected == pytest.approx(jensenshannon([1, 3], [1, 1]) ** 2)


def test_hinge_penalizes_margin_violations():
    """Energies of -12 and -20 against -15, and of -9 against -7."""
    inliers, outliers = torch.tensor([[12.0, 0], [20, 0]]), torch.tensor([[9.0, 0]])
    loss = losses.HingeOutlierLoss(num_classes=1)(inliers, outliers)
    assert loss.item() == pytest.approx(0.01 * (9 / 2 + 4))


@pytest.mark.parametrize("name", list_registered_subclasses(losses.OutlierLoss))
@pytest.mark.parametrize("sizes", [(0, 0), (0, 2), (2, 0), (2, 2)])
def test_every_loss_is_finite_on_empty_and_extreme_logits(name, sizes):
    inputs = [(1000 * torch.randn(size, 4)).requires_grad_() for size in sizes]
    loss = MODELS.build({"type": name, "num_classes": 3})(*inputs)
    loss.backward()
    assert loss.isfinite()
    assert all(logits.grad is None or logits.grad.isfinite().all() for logits in inputs)


@pytest.mark.parametrize("phi", ["linear", "mlp"])
def test_oriented_phi_prefers_confident_inliers_for_every_seed(phi):
    confident, unconfident = torch.tensor([[10.0, 0, 0]]), torch.tensor([[0.0, -9, 0]])

    def prefers_confident_inliers(seed, **options):
        torch.manual_seed(seed)
        loss = losses.BCEOutlierLoss(num_classes=2, phi=phi, weighted=False, **options)
        return bool(loss(confident, unconfident) < loss(unconfident, confident))

    assert {prefers_confident_inliers(seed) for seed in range(20)} == {True}
    assert {prefers_confident_inliers(seed, oriented=False) for seed in range(20)} == {True, False}
