"""A normalizing flow on RoI features, from FrEIA's coupling blocks."""

import itertools
import math

import numpy as np
import torch
from FrEIA import modules as freia
from torch import Tensor, nn

from ffs_mmdet.utils.errors import InputError

# Class names, so that FrEIA can be imported lazily.
COUPLINGS = {
    "glow": "GLOWCouplingBlock",
    "realnvp": "RNVPCouplingBlock",
    "nice": "NICECouplingBlock",
    "gin": "GINCouplingBlock",
}


def compute_latent_log_density(latents: Tensor) -> Tensor:
    return -0.5 * (latents.square().sum(dim=1) + latents.shape[1] * math.log(2 * math.pi))


class Flow(nn.Module):
    """Coupling blocks, each followed by a fixed permutation: (N, D) <-> (N, D).

    Args:
        kind: a key of `COUPLINGS`. As in the authors' code, "glow" is Glow's affine coupling
            without ActNorm and 1x1 convolutions.
        blocks: the paper's M.
        depth: linear layers in each subnetwork.
        width: hidden units per layer.
    """

    permutations: Tensor
    inverse_permutations: Tensor

    def __init__(
        self, dim: int, *, kind: str = "glow", blocks: int = 2, depth: int = 2, width: int = 2048
    ) -> None:
        super().__init__()
        if kind.lower() not in COUPLINGS:
            raise InputError(f"unknown flow kind {kind!r}; choose from {', '.join(COUPLINGS)}")
        if min(blocks, depth, width) < 1:
            raise InputError(
                f"flow blocks, depth and width must be >= 1, got {blocks=}, {depth=}, {width=}"
            )

        def build_subnetwork(input_dim: int, output_dim: int) -> nn.Module:
            sizes = itertools.pairwise([input_dim, *[width] * (depth - 1), output_dim])
            layers = [layer for size in sizes for layer in (nn.Linear(*size), nn.ReLU())]
            return nn.Sequential(*layers[:-1])

        self.dim = dim
        self.couplings = nn.ModuleList(
            getattr(freia, COUPLINGS[kind.lower()])([(dim,)], subnet_constructor=build_subnetwork)
            for _ in range(blocks)
        )
        # FrEIA's PermuteRandom gives the same permutations, but reseeds NumPy's global generator.
        permutations = np.stack(
            [np.random.RandomState(seed).permutation(dim) for seed in range(blocks)]
        )
        self.register_buffer("permutations", torch.from_numpy(permutations))
        self.register_buffer("inverse_permutations", self.permutations.argsort(dim=1))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents, and log |det| of this direction's Jacobian."""
        log_det = features.new_zeros(len(features))
        for coupling, permutation in zip(self.couplings, self.permutations, strict=True):
            (features,), block_log_det = coupling((features,))
            features, log_det = features[:, permutation], log_det + block_log_det
        return features, log_det

    def inverse(self, latents: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features, and log |det| of this direction's Jacobian."""
        log_det = latents.new_zeros(len(latents))
        for block in reversed(range(len(self.couplings))):
            unpermuted = latents[:, self.inverse_permutations[block]]
            (latents,), block_log_det = self.couplings[block]((unpermuted,), rev=True)
            log_det = log_det + block_log_det
        return latents, log_det

    def log_likelihood(self, features: Tensor) -> Tensor:
        latents, log_det = self(features)
        return compute_latent_log_density(latents) + log_det
