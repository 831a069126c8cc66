"""The energy of a box's logits. Higher is more outlying."""

import math

import torch
from torch import Tensor, nn

_MIN_WEIGHT = 1e-12


def compute_energy(logits: Tensor) -> Tensor:
    """E = -log sum_k exp(f_k) over the foreground logits: (..., K + 1) -> (...)."""
    return -logits[..., :-1].logsumexp(dim=-1)


class WeightedEnergy(nn.Module):
    """E = -T log sum_k relu(w_k) exp(f_k / T), with learned w: (..., K + 1) -> (...)."""

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(num_classes))

    def forward(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        # Classes with weight <= 0 are excluded, unless that is all of them, which gives log(0).
        is_excluded = (self.weight <= 0) & (self.weight > 0).any()
        log_weight = self.weight.clamp(min=_MIN_WEIGHT).log().masked_fill(is_excluded, -math.inf)
        return -temperature * (logits[..., :-1] / temperature + log_weight).logsumexp(dim=-1)
