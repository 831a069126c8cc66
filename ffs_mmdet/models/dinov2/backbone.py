"""DINOv2's patch tokens as a feature map, from the feature cache where possible."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ffs_mmdet.scores.dinov2 import BLOCK_COUNT, load_dinov2, read_dinov2_config
from ffs_mmdet.scores.encoder_files import WEIGHTS_FILE, fetch_encoder
from ffs_mmdet.storage.feature_cache import FeatureCache, caches_predictions, compute_cache_key
from ffs_mmdet.utils.files import compute_digest


@MODELS.register_module()
class FrozenDINOv2(nn.Module):
    """Concatenates the tokens of three blocks. The encoder's weights are in no state dict.

    Args:
        directory: the encoder's files; by default those that the verifier downloads.
        cache_gib: the bound of the feature cache, which only a CPU uses. 0 disables it.
    """

    def __init__(self, directory: Path | str | None = None, cache_gib: float = 16) -> None:
        super().__init__()
        self.directory = Path(directory) if directory else fetch_encoder()
        self.cache_gib = cache_gib
        config = read_dinov2_config(self.directory)
        self.patch_size, self.token_dim = config.patch_size, config.hidden_size
        self.out_channels = BLOCK_COUNT * self.token_dim

    @torch.no_grad()
    def forward(self, images: Tensor, shapes: Sequence[Sequence[int]] | None = None) -> Tensor:
        """(B, 3, H, W) -> (B, out_channels, H / patch_size, W / patch_size), both rounded up.

        Args:
            shapes: each image's height and width without the batch's padding. With them, an image's
                tokens do not depend on its batch, and are cached.
        """
        if shapes is None and caches_predictions.get():
            shapes = [images.shape[2:]] * len(images)
        if shapes is None:
            return self._encode(images).float().permute(0, 3, 1, 2)
        grid_size = [-(-side // self.patch_size) for side in images.shape[2:]]
        tokens = images.new_zeros(len(images), *grid_size, self.out_channels)
        crops = [
            image[:, :height, :width] for image, (height, width) in zip(images, shapes, strict=True)
        ]
        for index, crop_tokens in self._encode_each(crops):
            tokens[index, : len(crop_tokens), : crop_tokens.shape[1]] = crop_tokens
        return tokens.permute(0, 3, 1, 2)

    def pad_images(self, images: Tensor) -> Tensor:
        """Pad (B, 3, H, W) at the right and the bottom, to the area that the tokens cover."""
        height, width = images.shape[2:]
        return functional.pad(images, (0, -width % self.patch_size, 0, -height % self.patch_size))

    def _encode_each(self, images: Sequence[Tensor]) -> list[tuple[int, Tensor]]:
        """Return each image's index and tokens, in any order."""
        if images[0].is_cpu and self.cache_gib:
            return list(enumerate(map(self._read_cached_tokens, images)))
        indices_by_shape: dict[torch.Size, list[int]] = {}
        for index, image in enumerate(images):
            indices_by_shape.setdefault(image.shape, []).append(index)
        return [
            pair
            for indices in indices_by_shape.values()
            for pair in zip(
                indices, self._encode(torch.stack([images[i] for i in indices])), strict=True
            )
        ]

    def _read_cached_tokens(self, image: Tensor) -> Tensor:
        # Prediction gets padded images, and shares its entries with training.
        padded = self.pad_images(image[None])
        key = compute_cache_key((self._weights_digest, _get_encoder_dtype(image)), padded.numpy())
        compute = partial(self._encode_to_array, padded)
        return torch.from_numpy(self._cache.load_or_compute(key, compute))

    def _encode_to_array(self, batch_of_one: Tensor) -> np.ndarray:
        return self._encode(batch_of_one)[0].numpy()

    def _encode(self, images: Tensor) -> Tensor:
        """Return (B, h, w, out_channels) in float16, so that the cache changes no result."""
        dtype = _get_encoder_dtype(images)
        # The reference keeps the shared network loaded. A tuple is not registered as a submodule.
        self._network = (load_dinov2(self.directory, images.device, dtype),)
        _, patch_tokens = self._network[0](self.pad_images(images).to(dtype))
        return torch.cat(patch_tokens, dim=3).half()

    @cached_property
    def _weights_digest(self) -> str:
        return compute_digest(self.directory / WEIGHTS_FILE)

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(int(self.cache_gib * 2**30))


def _get_encoder_dtype(images: Tensor) -> torch.dtype:
    return torch.bfloat16 if torch.is_autocast_enabled(images.device.type) else torch.float32
