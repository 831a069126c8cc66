import torch
from mmdet.registry import MODELS

from ffs_mmdet.models.synthesizer import OutlierSynthesizer


@MODELS.register_module()
class NoiseSynthesizer(OutlierSynthesizer):
    """An outlier is an inlier plus strong noise."""

    def synthesize(
        self, features: torch.Tensor, labels: torch.Tensor, generator: torch.Generator
    ) -> torch.Tensor:
        noise = torch.randn(features.shape, generator=generator, device=features.device)
        return features + 2 * features.std() * noise
