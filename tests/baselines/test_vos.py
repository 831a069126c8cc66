import numpy as np
import pytest
import torch
from scipy import stats

from ffs_baselines.vos import samplers
from ffs_baselines.vos.gaussians import ClassQueues
from ffs_baselines.vos.synthesizer import GaussianSynthesizer
from ffs_baselines.vos_plus import RejectingGaussianSynthesizer


@pytest.fixture(autouse=True)
def seed_rng():
    torch.manual_seed(0)


def make_correlated_features(count, dim=5):
    return torch.randn(count, dim) @ torch.randn(dim, dim), torch.arange(count) % 3


def test_fit_uses_latest_features_per_class():
    queues, features, labels = ClassQueues(4, 7, 5), *make_correlated_features(90)
    labels = labels[torch.randperm(90)]
    for part in torch.arange(90).split([2, 0, 40, 5, 43]):
        queues.push(features[part], labels[part])
    latest = [features[labels == label][-7:].numpy() for label in range(3)]
    covariance = np.cov(np.vstack([rows - rows.mean(0) for rows in latest]).T, bias=True)
    covariance += 1e-4 * np.eye(5)
    fitted = queues.fit(1e-4)
    np.testing.assert_allclose(fitted.root @ fitted.root.T, covariance, atol=1e-5)
    expected = [
        stats.multivariate_normal(rows.mean(0), covariance).logpdf(features) for rows in latest
    ]
    np.testing.assert_allclose(
        fitted.compute_log_likelihoods(features)[:, :3].T, expected, rtol=1e-3
    )
    assert fitted.seen.tolist() == [True, True, True, False]


@pytest.mark.parametrize("scale", [0, 1e-8, 1, 1e8])
@pytest.mark.parametrize("rank", [1, 3, 64])
def test_the_covariance_is_positive_definite_whatever_the_features(scale, rank):
    """Also after large features leave the queue, with their rounding error still in the sums."""
    queues = ClassQueues(2, 10, 64)
    for size in (scale, 1.0):
        features = size * (5 + torch.randn(20, rank) @ torch.randn(rank, 64))
        queues.push(features, torch.arange(20) % 2)
        root = queues.fit(1e-4).root
        assert root.isfinite().all()
        assert (root.diagonal() > 0).all()


@pytest.mark.parametrize(("degrees", "samples"), [(1, 1), (5, 200), (1024, 10_000), (2048, 10**6)])
def test_max_chi_square_quantiles_match_scipy(degrees, samples):
    quantiles = torch.tensor([1e-6, 0.1, 0.5, 0.999], dtype=torch.float64)
    expected = stats.chi2.isf(-np.expm1(np.log(quantiles.numpy()) / samples), degrees)
    actual = samplers.compute_max_chi_square_quantiles(quantiles, degrees, samples)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-5)


def test_both_samplers_draw_from_one_distribution():
    queues = ClassQueues(3, 50, 5)
    queues.push(*make_correlated_features(150))
    fitted, directions = queues.fit(1e-4), torch.randn(5, 4)

    def compute_min_p_value(samples):
        generator = torch.Generator().manual_seed(0)
        offsets = (
            samplers.sample_literal(fitted, 3000, 200, generator),
            samplers.sample_exact(fitted, 3000, samples, generator),
        )
        projections = [
            torch.cat([x @ directions, fitted.whiten(x).norm(dim=1)[:, None]], 1) for x in offsets
        ]
        return stats.ks_2samp(*projections).pvalue.min()

    assert compute_min_p_value(200) > 0.005
    assert compute_min_p_value(140) < 1e-6, "the test must detect a wrong sampler"


def test_vos_plus_rejects_outliers_likelier_under_another_class():
    features, labels = make_correlated_features(300)
    features = features + 0.5 * labels[:, None]

    def compute_accepted_fraction(synthesizer):
        synthesizer.observe(features, labels)
        generator = torch.Generator().manual_seed(0)
        outliers = torch.cat(
            [synthesizer.synthesize(features, labels, generator) for _ in range(30)]
        )
        likeliest = synthesizer.gaussians.compute_log_likelihoods(outliers).argmax(dim=1)
        return (likeliest == torch.arange(90) % 3).float().mean()

    sizes = {"feature_dim": 5, "num_classes": 3}
    vos_plus = RejectingGaussianSynthesizer(tries=200, **sizes)
    assert compute_accepted_fraction(GaussianSynthesizer(**sizes)) < 0.8
    assert compute_accepted_fraction(vos_plus) == 1
    assert 0.2 < vos_plus.statistics()["rejected"] < 0.8
