"""Context for the frozen tokens, and a finer map that also sees the pixels."""

from typing import NamedTuple

from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.convnext import LayerNorm2d

# Per side of a token, the fine map has this many points.
POINTS_PER_TOKEN = 2


class FeatureMaps(NamedTuple):
    """All cover the same padded image. The token grid is h x w."""

    fine: Tensor  # (B, fine_channels, 2h, 2w)
    coarse: Tensor  # (B, channels, h, w)
    tokens: Tensor  # (B, token_dim, h, w), of the encoder's last block


@MODELS.register_module()
class TokenNeck(nn.Module):
    """Residual dilated convolutions on the tokens, then a shallow branch on the pixels.

    The normalization is per position, so a batch's padding does not change its statistics.
    """

    def __init__(
        self,
        *,
        in_channels: int,
        token_dim: int,
        patch_size: int,
        channels: int = 96,
        fine_channels: int = 32,
        dilations: tuple[int, ...] = (1, 2, 4, 8, 1),
    ) -> None:
        super().__init__()
        self.channels, self.fine_channels, self.token_dim = channels, fine_channels, token_dim
        self.projection = nn.Sequential(nn.Conv2d(in_channels, channels, 1), _build_norm(channels))
        self.blocks = nn.ModuleList(_build_block(channels, dilation) for dilation in dilations)
        self.norm = _build_norm(channels)
        self.upsampling = nn.Sequential(
            nn.Conv2d(channels, fine_channels * POINTS_PER_TOKEN**2, 1),
            nn.PixelShuffle(POINTS_PER_TOKEN),
        )
        stride = patch_size // POINTS_PER_TOKEN
        self.pixel_embedding = nn.Conv2d(3, fine_channels, stride, stride)
        self.fine_block = _build_block(fine_channels, 1)

    def forward(self, tokens: Tensor, images: Tensor) -> FeatureMaps:
        coarse = self.projection(tokens)
        for block in self.blocks:
            coarse = coarse + block(coarse)
        coarse = self.norm(coarse)
        fine = self.upsampling(coarse) + functional.gelu(self.pixel_embedding(images))
        return FeatureMaps(fine + self.fine_block(fine), coarse, tokens[:, -self.token_dim :])


def _build_block(channels: int, dilation: int) -> nn.Module:
    convolution = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
    return nn.Sequential(convolution, _build_norm(channels), nn.GELU())


def _build_norm(channels: int) -> nn.Module:
    return LayerNorm2d(channels, eps=1e-6)
