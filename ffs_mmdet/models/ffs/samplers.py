"""The paper's two samplers of low-likelihood features under a flow."""

from dataclasses import dataclass

import torch
from mmdet.registry import TASK_UTILS
from torch import Tensor

from ffs_mmdet.layers.flow import Flow, compute_latent_log_density
from ffs_mmdet.utils.errors import InputError


def _sample_latents(count: int, like: Tensor, generator: torch.Generator) -> Tensor:
    shape = (count, like.shape[1])
    return torch.randn(shape, generator=generator, device=like.device, dtype=like.dtype)


@TASK_UTILS.register_module()
@dataclass(kw_only=True)
class RejectionSampler:
    """Draw `k` features from the flow and keep the `s` least likely (section 3.2.3)."""

    k: int = 200
    s: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.s <= self.k:
            raise InputError(f"rejection sampling requires 1 <= s <= k, got s={self.s}, k={self.k}")

    def __call__(
        self, flow: Flow, inliers: Tensor, generator: torch.Generator, *, squash: bool
    ) -> Tensor:
        return self.select_outliers(flow, _sample_latents(self.k, inliers, generator), squash)[0]

    def select_outliers(self, flow: Flow, latents: Tensor, squash: bool) -> tuple[Tensor, Tensor]:
        """Map `k` latents per draw to `s` outliers per draw, and the values that ranked them."""
        with torch.no_grad():
            samples, inverse_log_det = flow.inverse(latents)
            # The authors' first code ranks a squashed feature by the latent it was drawn from.
            log_det = flow(samples.sigmoid())[1] if squash else -inverse_log_det
            log_likelihoods = compute_latent_log_density(latents) + log_det
            indices = log_likelihoods.view(-1, self.k).topk(self.s, largest=False).indices
        first_rows = torch.arange(0, len(latents), self.k, device=latents.device)
        rows = (first_rows[:, None] + indices).flatten()
        outliers = flow.inverse(latents[rows])[0] if torch.is_grad_enabled() else samples[rows]
        return outliers.sigmoid() if squash else outliers, log_likelihoods[rows]


@TASK_UTILS.register_module()
@dataclass(kw_only=True)
class ProjectionSampler:
    """Draw `s` features and lower their likelihood to the least likely inlier's (section 3.2.4).

    Each step subtracts `tau` times the gradient of their mean log-likelihood (Eq. 3), until that
    mean is below the inlier's or `max_steps` are done.

    Args:
        early_exit: leave the loop once the samples have stopped moving. The result is the same
            either way. It forces a host-device synchronization, so it is the default on CPUs only.
    """

    s: int = 4
    tau: float = 0.5
    max_steps: int = 20
    early_exit: bool | None = None

    def __post_init__(self) -> None:
        if self.s < 1 or self.tau <= 0 or self.max_steps < 0:
            raise InputError(
                "projection sampling requires s >= 1, tau > 0 and max_steps >= 0, "
                f"got s={self.s}, tau={self.tau}, max_steps={self.max_steps}"
            )

    def __call__(
        self, flow: Flow, inliers: Tensor, generator: torch.Generator, *, squash: bool
    ) -> Tensor:
        samples = flow.inverse(_sample_latents(self.s, inliers, generator))[0]
        samples = samples.sigmoid() if squash else samples
        with torch.no_grad():
            min_inlier_log_likelihood = flow.log_likelihood(inliers).min()
        projected = samples.detach()
        early_exit = inliers.is_cpu if self.early_exit is None else self.early_exit
        for _ in range(self.max_steps):
            with torch.enable_grad():
                inputs = projected.detach().requires_grad_()
                mean_log_likelihood = flow.log_likelihood(inputs).mean()
                (gradient,) = torch.autograd.grad(mean_log_likelihood, inputs)
            is_too_likely = mean_log_likelihood.detach() >= min_inlier_log_likelihood
            should_step = is_too_likely & gradient.isfinite().all()
            if early_exit and not should_step:
                break
            projected = torch.where(should_step, projected - self.tau * gradient, projected)
        return samples + (projected - samples.detach())
