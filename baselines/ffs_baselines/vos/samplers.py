"""Two samplers of the least likely of `samples` Gaussian draws, as an offset from the mean."""

import math

import torch
from torch import Tensor

from ffs_baselines.vos.gaussians import Gaussians

_BISECTION_STEPS = 28


def sample_literal(
    gaussians: Gaussians, count: int, samples: int, generator: torch.Generator
) -> Tensor:
    """The paper's procedure: draw all `samples` and keep the least likely. Returns (count, D)."""
    root, offsets = gaussians.root, []
    for _ in range(count):
        candidates = (
            torch.randn(samples, len(root), generator=generator, device=root.device) @ root.T
        )
        farthest = gaussians.whiten(candidates).square().sum(dim=1).argmax(dim=0, keepdim=True)
        offsets.append(candidates[farthest])
    return torch.cat(offsets)


def sample_exact(
    gaussians: Gaussians, count: int, samples: int, generator: torch.Generator
) -> Tensor:
    """Sample the distribution of `sample_literal` with one draw per outlier.

    The density depends on the whitened length alone. So the least likely draw has a uniform
    direction, and a squared length that is the largest of `samples` chi-square(D) values.
    """
    root = gaussians.root
    return compute_offsets(root, sample_noise(count, len(root), generator, root.device), samples)


def sample_noise(count: int, dim: int, generator: torch.Generator, device: torch.device) -> Tensor:
    """Return per outlier a direction and the quantile of its length: (count, dim + 1)."""
    directions = torch.randn(count, dim, generator=generator, device=device)
    quantiles = torch.rand(count, 1, generator=generator, device=device, dtype=torch.float64)
    return torch.cat([directions, quantiles], dim=1)


def compute_offsets(root: Tensor, noise: Tensor, samples: int) -> Tensor:
    """Map the rows of `sample_noise`, (..., D + 1), to those of `sample_exact`, (..., D)."""
    directions, quantiles = noise[..., :-1].float(), noise[..., -1:]
    lengths = compute_max_chi_square_quantiles(quantiles, len(root), samples).sqrt().float()
    return (directions * (lengths / directions.norm(dim=-1, keepdim=True))) @ root.T


def compute_max_chi_square_quantiles(
    quantiles: Tensor, degrees_of_freedom: int, samples: int
) -> Tensor:
    """Solve CDF(x) ** samples = quantile by bisection, as torch has no inverse gamma CDF."""
    tail_probabilities = -torch.expm1(quantiles.log() / samples)
    shape, lower_bounds = (
        torch.full_like(tail_probabilities, degrees_of_freedom / 2),
        torch.zeros_like(tail_probabilities),
    )
    step = degrees_of_freedom + 20 * math.sqrt(degrees_of_freedom) + 200
    for _ in range(_BISECTION_STEPS):
        step /= 2
        lower_bounds += step * (
            torch.special.gammaincc(shape, (lower_bounds + step) / 2) > tail_probabilities
        )
    return lower_bounds


SAMPLERS = {"exact": sample_exact, "literal": sample_literal}
