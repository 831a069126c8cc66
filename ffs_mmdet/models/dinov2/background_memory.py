"""What the training images show without a label, which is background and not an unknown object."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# The novelty is 1 minus this power of the cosine similarity to the neighbor of this rank.
_SIMILARITY_EXPONENT, _NEIGHBOR_RANK = 12, 4


class BackgroundMemory(nn.Module):
    """A ring buffer of the mean tokens of unlabeled boxes that the detector rates as objects."""

    tokens: Tensor
    next_index: Tensor

    def __init__(self, token_dim: int, capacity: int) -> None:
        super().__init__()
        self.register_buffer("tokens", torch.zeros(capacity, token_dim))
        self.register_buffer("next_index", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def add_tokens(self, tokens: Tensor) -> None:
        """Overwrite the oldest rows with `tokens` (N, token_dim). Rows of 0 count as empty."""
        tokens = tokens[: len(self.tokens)]
        rows = self.next_index + torch.arange(len(tokens), device=tokens.device)
        self.tokens[rows % len(self.tokens)] = functional.normalize(tokens.float())
        self.next_index += len(tokens)

    def compute_novelty(self, tokens: Tensor) -> Tensor:
        """Return a factor per row: near 0 if the memory has that same content, else near 1."""
        is_written = self.tokens.any(dim=1, keepdim=True)
        # Without this center, all boxes of a narrow domain such as microscopy would be similar.
        center = self.tokens.sum(dim=0) / is_written.sum().clamp(min=1)
        memory = functional.normalize(self.tokens - center) * is_written
        queries = functional.normalize(functional.normalize(tokens.float()) - center)
        similarities = (queries @ memory.T).topk(_NEIGHBOR_RANK).values[:, -1]
        return 1 - similarities.clamp(0, 1) ** _SIMILARITY_EXPONENT
