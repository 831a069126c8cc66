"""FFS: outliers from the low-likelihood region of one flow over all inlier classes."""

from typing import Any

import torch
from mmdet.registry import MODELS, TASK_UTILS
from torch import Tensor

from ffs_mmdet.layers.flow import Flow
from ffs_mmdet.models.ffs.samplers import RejectionSampler
from ffs_mmdet.models.outlier_losses import compute_masked_mean
from ffs_mmdet.models.synthesizer import StaticSynthesizer


@MODELS.register_module()
class FlowSynthesizer(StaticSynthesizer):
    """Fits a flow to the inlier features, and samples outliers from it.

    Args:
        flow: arguments of `Flow`.
        sampler: config of `RejectionSampler` (the default) or `ProjectionSampler`.
        beta: weight of the flow's negative log-likelihood.
        squash: pass the drawn features through a sigmoid, as the authors' first code does.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        num_classes: int,
        flow: dict[str, Any] | None = None,
        sampler: dict[str, object] | None = None,
        beta: float = 1e-4,
        squash: bool = False,
    ) -> None:
        super().__init__(feature_dim=feature_dim, num_classes=num_classes)
        self.flow = Flow(feature_dim, **(flow or {}))
        self.sampler = TASK_UTILS.build({"type": "RejectionSampler", **(sampler or {})})
        self.beta, self.squash = beta, squash

    @property
    def supports_static_step(self) -> bool:
        return type(self) is FlowSynthesizer and type(self.sampler) is RejectionSampler

    def observe(
        self, features: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        nll = -compute_masked_mean(self.flow.log_likelihood(features), mask)
        return {"loss_nll": self.beta * nll, "flow_nll": nll.detach()}

    def synthesize(self, features: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        outliers = self.sampler(self.flow, features, generator, squash=self.squash)
        self._latest_outliers = outliers.detach()
        return outliers

    def sample_noise(self, generator: torch.Generator) -> Tensor:
        shape = (self.sampler.k, self.feature_dim)
        return torch.randn(shape, generator=generator, device=generator.device)

    def transform_noise(self, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        outliers, log_likelihoods = self.sampler.select_outliers(
            self.flow, noise.flatten(0, 1), self.squash
        )
        if self.squash:
            # Squashed outliers are ranked by another value than their log-likelihood.
            with torch.no_grad():
                log_likelihoods = self.flow.log_likelihood(outliers)
        outlier_nll = -log_likelihoods[-self.sampler.s :].mean()
        return outliers.unflatten(0, (len(noise), -1)), {"outlier_nll": outlier_nll}

    def log_likelihood(self, features: Tensor) -> Tensor:
        return self.flow.log_likelihood(features)

    @torch.no_grad()
    def statistics(self) -> dict[str, Tensor]:
        return {"outlier_nll": -self.flow.log_likelihood(self._latest_outliers).mean()}
