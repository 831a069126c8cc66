import math

import numpy as np
import pytest
import torch

from ffs_mmdet.layers.flow import COUPLINGS, Flow
from ffs_mmdet.models.ffs.samplers import ProjectionSampler, RejectionSampler


def build_seeded_flow(dim=6, **options):
    torch.manual_seed(0)
    return Flow(dim, width=16, **options).double()


def create_generator():
    return torch.Generator().manual_seed(1)


@pytest.mark.parametrize("kind", COUPLINGS)
@pytest.mark.parametrize(("dim", "blocks", "depth"), [(6, 2, 2), (7, 3, 1), (4, 1, 3)])
def test_inverse_and_log_determinant_match_autograd(kind, dim, blocks, depth):
    flow = build_seeded_flow(dim, kind=kind, blocks=blocks, depth=depth)
    features = torch.randn(5, dim, dtype=torch.float64)
    latents, log_det = flow(features)
    jacobians = [
        torch.autograd.functional.jacobian(lambda x: flow(x[None])[0][0], row) for row in features
    ]
    expected = torch.stack(jacobians).slogdet().logabsdet
    torch.testing.assert_close(log_det, expected)
    torch.testing.assert_close(flow.inverse(latents), (features, -expected))
    prior = torch.distributions.Normal(0.0, torch.tensor(1.0).double()).log_prob(latents).sum(dim=1)
    torch.testing.assert_close(flow.log_likelihood(features), prior + expected)


@pytest.mark.parametrize("kind", COUPLINGS)
def test_empty_batch_gives_empty_log_likelihood(kind):
    assert build_seeded_flow(kind=kind).log_likelihood(torch.zeros(0, 6).double()).shape == (0,)


def test_default_flow_has_reference_parameter_count_and_preserves_numpy_rng():
    np.random.seed(5)
    flow = Flow(1024)
    assert sum(parameter.numel() for parameter in flow.parameters()) == 12_595_200
    assert np.random.rand() == np.random.RandomState(5).rand()


@pytest.mark.parametrize("with_gradients", [False, True])
def test_rejection_keeps_the_least_likely(with_gradients):
    flow, inliers = build_seeded_flow(), torch.zeros(1, 6).double()
    with torch.set_grad_enabled(with_gradients):
        all_samples = RejectionSampler(k=50, s=50)(flow, inliers, create_generator(), squash=False)
        kept = RejectionSampler(k=50, s=3)(flow, inliers, create_generator(), squash=False)
    torch.testing.assert_close(
        flow.log_likelihood(kept), flow.log_likelihood(all_samples).sort()[0][:3]
    )
    assert kept.requires_grad == with_gradients


def test_projection_matches_closed_form_on_standard_normal():
    """The mean log-likelihood's gradient is -x / s, so a step multiplies by 1 + tau / s."""
    flow = build_seeded_flow(kind="nice").requires_grad_(False)
    for parameter in flow.parameters():
        parameter.zero_()
    distant_inliers = torch.full((1, 6), 100.0).double()
    start, projected = (
        ProjectionSampler(s=4, tau=0.5, max_steps=steps)(
            flow, distant_inliers, create_generator(), squash=False
        )
        for steps in (0, 3)
    )
    torch.testing.assert_close(projected, start * 1.125**3)

    nearby_inliers = torch.full((1, 6), 2.0).double()
    stopped = ProjectionSampler(s=4, tau=0.5, max_steps=99)(
        flow, nearby_inliers, create_generator(), squash=False
    )
    steps = math.ceil(math.log(24 / start.square().sum(dim=1).mean()) / (2 * math.log(1.125)))
    torch.testing.assert_close(stopped, start * 1.125**steps)
