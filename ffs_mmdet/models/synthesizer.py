"""The interface of a method: a source of synthetic outlier features."""

from collections.abc import Callable

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ffs_mmdet.utils.registry import Registry


class OutlierSynthesizer(nn.Module):
    """Subclass this, register it in `mmdet.registry.MODELS` and implement `synthesize`.

    Keep state in parameters and buffers, so that it is checkpointed.
    """

    def __init__(self, *, feature_dim: int, num_classes: int) -> None:
        super().__init__()
        self.feature_dim = feature_dim
        self.num_classes = num_classes

    def observe(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Learn from a batch's inliers, (N, D) and (N,), at every iteration. N may be 0.

        Returns:
            Scalars to log. Those with "loss" in their name are added to the training loss.
        """
        return {}

    def synthesize(self, features: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
        """Return one draw of outliers, (O, D), for the inliers of a group of images. N >= 1.

        Take all randomness from `generator`, which is on the device of `features`.
        """
        raise NotImplementedError

    def log_likelihood(self, features: Tensor) -> Tensor:
        """(N, D) -> (N,) under the method's model of the inliers, if it has one, for plots."""
        raise NotImplementedError

    def statistics(self) -> dict[str, Tensor]:
        """Scalars to log about the latest draw."""
        return {}


class StaticSynthesizer(OutlierSynthesizer):
    """A synthesizer that can also run in the static training step, whose shapes are fixed."""

    @property
    def supports_static_step(self) -> bool:
        """Whether the methods below equal `observe` and `synthesize`, with this one's settings."""
        raise NotImplementedError

    def observe(
        self, features: Tensor, labels: Tensor, mask: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`mask` (N,) is False for the rows that are padding, whose features are 0."""
        raise NotImplementedError

    def sample_noise(self, generator: torch.Generator) -> Tensor:
        """Return all random numbers of one draw. A compiled step cannot take a generator."""
        raise NotImplementedError

    def transform_noise(self, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Map the stacked noise of all draws to outliers (draws, O, D), and scalars to log."""
        raise NotImplementedError


SYNTHESIZERS = Registry[type[OutlierSynthesizer]]("method", {})


def register_synthesizer[T: type[OutlierSynthesizer]](method: str) -> Callable[[T], T]:
    """Register a class with MMDetection, and as `method` for `--method` and the tables."""
    return lambda cls: SYNTHESIZERS.register(method)(MODELS.register_module(module=cls))
