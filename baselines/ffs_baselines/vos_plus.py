"""VOS+ (the FFS paper's section 4.3): VOS without outliers likelier under another class."""

import math
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from ffs_baselines.vos.synthesizer import GaussianSynthesizer
from ffs_mmdet.utils.errors import InputError


@MODELS.register_module()
class RejectingGaussianSynthesizer(GaussianSynthesizer):
    """Draws up to `tries` candidates per outlier, and keeps the first that is accepted.

    If all are rejected, it keeps the one with the largest margin. In whitened coordinates, a
    candidate of class c is mean_c + e. With d = mean_c - mean_j, it is likelier under class j if
    the margin |d|^2 + 2 d.e is negative.
    """

    def __init__(self, *, tries: int = 8, **vos_options: Any) -> None:
        super().__init__(**vos_options)
        if tries < 1:
            raise InputError(f"VOS+: tries must be >= 1, got {tries}")
        self.tries = tries

    def sample_offsets(self, classes: Tensor, generator: torch.Generator) -> Tensor:
        gaussians = self.gaussians
        candidates = super().sample_offsets(classes.repeat_interleave(self.tries), generator)
        noise = gaussians.whiten(candidates).unflatten(0, (len(classes), self.tries))
        means = gaussians.whiten(gaussians.means)
        mean_differences = means[classes, None] - means  # (outliers, K, D)
        margins = mean_differences.square().sum(dim=2)[
            :, None
        ] + 2 * noise @ mean_differences.transpose(1, 2)
        # The margin to the candidate's class is 0, so all accepted candidates tie at 0.
        min_margins = margins.masked_fill(~gaussians.seen, math.inf).amin(dim=2)
        self._rejected_fraction = (min_margins < 0).float().mean()
        best_indices = min_margins.argmax(dim=1)[:, None, None]
        return candidates.view_as(noise).take_along_dim(best_indices, dim=1)[:, 0]

    def statistics(self) -> dict[str, Tensor]:
        return {"rejected": self._rejected_fraction}
