import torch

from ffs_mmdet.models.synthesizer import OutlierSynthesizer, register_synthesizer


@register_synthesizer("noise")
class MultiplicativeNoiseSynthesizer(OutlierSynthesizer):
    """An outlier is an inlier with each feature scaled by a random factor."""

    def synthesize(
        self, features: torch.Tensor, labels: torch.Tensor, generator: torch.Generator
    ) -> torch.Tensor:
        return features * torch.rand(features.shape, generator=generator, device=features.device)
