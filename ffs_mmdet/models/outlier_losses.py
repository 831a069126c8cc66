"""Losses that separate inliers from outliers by their logits: (N, K + 1), (O, K + 1) -> scalar.

With a leading dimension of draws, they return one loss per draw. `mask` (draws, N) is then False
for the inliers that are padding.
"""

import math

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ffs_mmdet.layers.energy import WeightedEnergy, compute_energy
from ffs_mmdet.utils.errors import InputError

_CONFIDENT_LOGIT = 10.0


def compute_mean_or_zero(values: Tensor) -> Tensor:
    return compute_masked_mean(values.flatten())


def compute_masked_mean(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """The mean over the last dimension where `mask` is True, or 0. All `values` must be finite."""
    if mask is None:
        return values.sum(dim=-1) / max(values.shape[-1], 1)
    return (values * mask).sum(dim=-1) / mask.sum(dim=-1).clamp(min=1)


class OutlierLoss(nn.Module):
    def __init__(self, *, num_classes: int) -> None:
        super().__init__()
        self.num_classes = num_classes


@MODELS.register_module()
class BCEOutlierLoss(OutlierLoss):
    """Binary cross-entropy of the classifier Phi on the negative energy (the paper's Eq. 4).

    Args:
        phi: "linear" is Linear(1, 2) with a softmax; "mlp" has 512 hidden units and one logit.
        weighted: learn a weight for each class inside the energy.
        temperature: T of the weighted energy.
        outlier_temperature: T for the outliers; by default `temperature`.
        balanced: add the inliers' mean and the outliers' mean, as Eq. 4 does. Otherwise take one
            mean over all rows, in which a single outlier has a weight of 1 / (N + 1).
        oriented: initialize Phi so that a lower energy means an inlier. With the authors' random
            initialization, half of all seeds reverse the gradient until Phi's slope changes sign.
    """

    def __init__(
        self,
        *,
        num_classes: int,
        phi: str = "linear",
        weighted: bool = True,
        temperature: float = 1.0,
        outlier_temperature: float | None = None,
        balanced: bool = False,
        oriented: bool = True,
    ) -> None:
        super().__init__(num_classes=num_classes)
        self.temperature = temperature
        self.outlier_temperature = (
            temperature if outlier_temperature is None else outlier_temperature
        )
        if min(self.temperature, self.outlier_temperature) <= 0:
            raise InputError(
                "temperature and outlier_temperature must be > 0, "
                f"got {self.temperature} and {self.outlier_temperature}"
            )
        if phi not in ("linear", "mlp"):
            raise InputError(f"unknown phi {phi!r}; choose from linear, mlp")
        self.balanced = balanced
        self.weighted_energy = WeightedEnergy(num_classes) if weighted else None
        self.phi = (
            nn.Linear(1, 2)
            if phi == "linear"
            else nn.Sequential(nn.Linear(1, 512), nn.ReLU(), nn.Linear(512, 1))
        )
        if oriented:
            self._orient_phi()

    @torch.no_grad()
    def _orient_phi(self) -> None:
        unconfident_log_odds, confident_log_odds = self._apply_phi(
            torch.tensor([0.0, _CONFIDENT_LOGIT])
        )
        if confident_log_odds < unconfident_log_odds:
            for parameter in list(self.phi.parameters())[-2:]:
                parameter.neg_()

    def forward(self, inliers: Tensor, outliers: Tensor, mask: Tensor | None = None) -> Tensor:
        counts = [inliers.shape[-2], outliers.shape[-2]]
        if self.temperature == self.outlier_temperature:
            energies = self._compute_energy(torch.cat([inliers, outliers], -2), self.temperature)
        else:
            inlier_energies = self._compute_energy(inliers, self.temperature)
            outlier_energies = self._compute_energy(outliers, self.outlier_temperature)
            energies = torch.cat([inlier_energies, outlier_energies], dim=-1)
        inlier_log_odds, outlier_log_odds = self._apply_phi(-energies).split(counts, dim=-1)
        losses = F.softplus(torch.cat([-inlier_log_odds, outlier_log_odds], dim=-1))
        if self.balanced:
            inlier_losses, outlier_losses = losses.split(counts, dim=-1)
            return compute_masked_mean(inlier_losses, mask) + compute_masked_mean(outlier_losses)
        mask = None if mask is None else F.pad(mask, (0, counts[1]), value=True)
        return compute_masked_mean(losses, mask)

    def _compute_energy(self, logits: Tensor, temperature: float) -> Tensor:
        if self.weighted_energy is None:
            return temperature * compute_energy(logits / temperature)
        return self.weighted_energy(logits, temperature)

    def _apply_phi(self, negative_energies: Tensor) -> Tensor:
        output = self.phi(negative_energies[..., None])
        return output[..., 0] if output.shape[-1] == 1 else output[..., 1] - output[..., 0]


@MODELS.register_module()
class CEOutlierLoss(OutlierLoss):
    """Cross-entropy with background as the outliers' target. Inliers have the detector's loss."""

    def forward(self, inliers: Tensor, outliers: Tensor, mask: Tensor | None = None) -> Tensor:
        return compute_masked_mean(-outliers.log_softmax(dim=-1)[..., -1])


@MODELS.register_module()
class JSDOutlierLoss(OutlierLoss):
    """Jensen-Shannon divergence of the outliers' distribution over the K classes from uniform."""

    def forward(self, inliers: Tensor, outliers: Tensor, mask: Tensor | None = None) -> Tensor:
        log_p = outliers[..., :-1].log_softmax(dim=-1)
        log_uniform = torch.full_like(log_p, -math.log(self.num_classes))
        log_mixture = torch.logaddexp(log_p, log_uniform) - math.log(2)
        kl_terms = sum(log_q.exp() * (log_q - log_mixture) for log_q in (log_p, log_uniform))
        return compute_masked_mean(torch.as_tensor(kl_terms).sum(dim=-1) / 2)


@MODELS.register_module()
class HingeOutlierLoss(OutlierLoss):
    """scale * [mean relu(E_in - inlier_margin)^2 + mean relu(outlier_margin - E_out)^2]."""

    def __init__(
        self,
        *,
        num_classes: int,
        inlier_margin: float = -15.0,
        outlier_margin: float = -7.0,
        scale: float = 0.01,
    ) -> None:
        super().__init__(num_classes=num_classes)
        self.inlier_margin, self.outlier_margin, self.scale = inlier_margin, outlier_margin, scale

    def forward(self, inliers: Tensor, outliers: Tensor, mask: Tensor | None = None) -> Tensor:
        inlier_violations = (compute_energy(inliers) - self.inlier_margin).relu()
        outlier_violations = (self.outlier_margin - compute_energy(outliers)).relu()
        return self.scale * (
            compute_masked_mean(inlier_violations.square(), mask)
            + compute_masked_mean(outlier_violations.square())
        )
