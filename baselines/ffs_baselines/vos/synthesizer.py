"""VOS: for each class, the least likely of many draws from its Gaussian."""

import torch
from mmdet.registry import MODELS
from torch import Tensor

from ffs_baselines.vos.gaussians import ClassQueues, Gaussians
from ffs_baselines.vos.samplers import SAMPLERS, compute_offsets, sample_exact, sample_noise
from ffs_mmdet.models.synthesizer import StaticSynthesizer
from ffs_mmdet.utils.errors import InputError


@MODELS.register_module()
class GaussianSynthesizer(StaticSynthesizer):
    """Synthesizes one outlier per class and draw.

    Args:
        queue_length: features kept for each class.
        samples: draws of which the least likely is the outlier.
        sampler: "exact" or "literal". They draw from the same distribution.
        ridge: added to the covariance's diagonal.
    """

    def __init__(
        self,
        *,
        feature_dim: int,
        num_classes: int,
        queue_length: int = 1000,
        samples: int = 10_000,
        sampler: str = "exact",
        ridge: float = 1e-4,
    ) -> None:
        super().__init__(feature_dim=feature_dim, num_classes=num_classes)
        if sampler not in SAMPLERS:
            raise InputError(f"unknown VOS sampler {sampler!r}; choose from {', '.join(SAMPLERS)}")
        if min(queue_length, samples, ridge) <= 0:
            raise InputError(
                "VOS: queue_length, samples and ridge must be > 0, "
                f"got {queue_length=}, {samples=}, {ridge=}"
            )
        self.queues = ClassQueues(num_classes, queue_length, feature_dim)
        self.sampler, self.samples, self.ridge = SAMPLERS[sampler], samples, ridge
        self._fitted: Gaussians | None = None

    @property
    def gaussians(self) -> Gaussians:
        if self._fitted is None:
            self._fitted = self.queues.fit(self.ridge)
        return self._fitted

    @property
    def supports_static_step(self) -> bool:
        return type(self) is GaussianSynthesizer and self.sampler is sample_exact

    def observe(
        self, features: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        self.queues.push(features, labels, mask)
        self._fitted = None
        return {}

    def synthesize(self, features: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        classes = self._select_classes(self.gaussians)
        return self.gaussians.means[classes] + self.sample_offsets(classes, generator)

    def sample_noise(self, generator: torch.Generator) -> Tensor:
        return sample_noise(self.num_classes, self.feature_dim, generator, generator.device)

    def transform_noise(self, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        gaussians = self.queues.fit(self.ridge)
        means = gaussians.means[self._select_classes(gaussians)]
        return means + compute_offsets(gaussians.root, noise, self.samples), {}

    def _select_classes(self, gaussians: Gaussians) -> Tensor:
        """All classes, with each that has no features replaced by the most frequent one."""
        all_classes = torch.arange(self.num_classes, device=gaussians.seen.device)
        return all_classes.where(gaussians.seen, self.queues.written.argmax())

    def sample_offsets(self, classes: Tensor, generator: torch.Generator) -> Tensor:
        """Return one outlier's offset from the class mean for each of `classes`."""
        return self.sampler(self.gaussians, len(classes), self.samples, generator)

    def log_likelihood(self, features: Tensor) -> Tensor:
        """Return the log-likelihood under the likeliest class."""
        return self.queues.fit(self.ridge).compute_log_likelihoods(features).amax(dim=1)
