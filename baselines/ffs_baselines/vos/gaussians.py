"""Class Gaussians with one tied covariance, over each class's latest features."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

# Relative to the largest second moment so far. It far exceeds an eigenvalue's rounding error.
_ROUNDING_MARGIN = 1e-10


class Gaussians(NamedTuple):
    means: Tensor  # (K, D)
    root: Tensor  # (D, D), lower triangular: the covariance is root @ root.T
    seen: Tensor  # (K,): classes that have features

    def whiten(self, offsets: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.root.T, offsets, upper=True, left=False)

    def compute_log_likelihoods(self, features: Tensor) -> Tensor:
        """(N, D) -> (N, K); minus infinity for a class without features."""
        distances = torch.cdist(self.whiten(features), self.whiten(self.means)).square()
        constant = self.root.diagonal().log().sum() + len(self.root) * math.log(2 * math.pi) / 2
        return (-distances / 2 - constant).masked_fill(~self.seen, -math.inf)


class ClassQueues(nn.Module):
    """One ring buffer per class, with running sums, so that a fit never reads the buffers."""

    features: Tensor  # (K, length, D); zero where nothing is written yet
    written: Tensor
    sums: Tensor
    products: Tensor
    peak: Tensor

    def __init__(self, num_classes: int, length: int, dim: int) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("features", torch.zeros(num_classes, length, dim))
        self.register_buffer("written", torch.zeros(num_classes, dtype=torch.long))
        self.register_buffer("sums", torch.zeros(num_classes, dim, dtype=torch.float64))
        self.register_buffer("products", torch.zeros(dim, dim, dtype=torch.float64))
        self.register_buffer("peak", torch.zeros((), dtype=torch.float64))

    @torch.no_grad()
    def push(self, features: Tensor, labels: Tensor, mask: Tensor | None = None) -> None:
        """Skip the rows where `mask` is False, whose features must be 0."""
        classes = torch.arange(len(self.written), device=labels.device)
        mask = torch.ones_like(labels, dtype=torch.bool) if mask is None else mask
        # A chunk has at most `length` rows, so it never writes a slot twice.
        chunks = (rows.split(self.length) for rows in (features, labels, mask[:, None]))
        for chunk, chunk_labels, is_valid in zip(*chunks, strict=True):
            is_member = (chunk_labels[:, None] == classes) & is_valid
            rank_in_class = is_member.cumsum(dim=0).gather(1, chunk_labels[:, None])[:, 0] - 1
            slots = (self.written[chunk_labels] + rank_in_class) % self.length
            old_features = self.features[chunk_labels, slots] * is_valid
            # Unlike an assignment, these exact sums let a skipped row share its slot with another.
            for change in (-old_features, chunk):
                self.features.index_put_((chunk_labels, slots), change, accumulate=True)
            added, dropped = chunk.double(), old_features.double()
            self.written += is_member.sum(dim=0)
            self.sums.addmm_(is_member.T.double(), added - dropped)
            # With its transpose, this one product is added.T @ added - dropped.T @ dropped.
            self.products.addmm_((added + dropped).T, added - dropped, alpha=0.5)
            self.peak.copy_(self.peak.maximum(2 * self.products.diagonal().max()))

    def fit(self, ridge: float) -> Gaussians:
        counts = self.written.clamp(max=self.length)
        means, total = self.sums / counts.clamp(min=1)[:, None], counts.sum().clamp(min=1)
        covariance = (self.products + self.products.T).addmm_(self.sums.T, means, alpha=-1)
        covariance /= total
        covariance.diagonal().add_(ridge + _ROUNDING_MARGIN * self.peak / total)
        # Unlike `cholesky`, this does not synchronize with the GPU to check for errors.
        root = torch.linalg.cholesky_ex(covariance).L
        return Gaussians(means.float(), root.float(), counts > 0)
