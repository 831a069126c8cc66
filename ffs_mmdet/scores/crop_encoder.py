"""DINOv2's embedding of the crop under each box."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ffs_mmdet.scores.crops import crop_on_device, crop_with_pillow
from ffs_mmdet.scores.dinov2 import load_dinov2
from ffs_mmdet.scores.embedding_parts import EmbeddingParts
from ffs_mmdet.utils.device import has_fast_bf16, resolve_device, to_device_async

_MEAN, _STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_CROP_BATCH_SIZE = {"cpu": 16, "cuda": 256}


class CropEncoder:
    def __init__(
        self, directory: Path, device: str | None = None, batch_size: int | None = None
    ) -> None:
        self._device = torch.device(resolve_device(device))
        self._batch_size = batch_size or _CROP_BATCH_SIZE[self._device.type]
        self._dtype = torch.bfloat16 if has_fast_bf16(self._device.type) else torch.float32
        self._directory = directory
        self._network = load_dinov2(directory, self._device, self._dtype)

    def embed_boxes(self, images: Iterable[np.ndarray], boxes: Iterable[np.ndarray]) -> np.ndarray:
        """Return one row per box: the concatenated fields of `EmbeddingParts`."""
        crops = itertools.chain.from_iterable(map(self._crop_boxes, images, boxes, strict=True))
        batches = itertools.batched(crops, self._batch_size, strict=False)
        return torch.cat([self._embed_crops(torch.stack(batch)) for batch in batches]).cpu().numpy()

    def _crop_boxes(self, pixels: np.ndarray, boxes: np.ndarray) -> Iterator[Tensor]:
        if self._device.type == "cpu":
            return crop_with_pillow(pixels, boxes)
        return crop_on_device(pixels, boxes, self._device)

    @torch.no_grad()
    def _embed_crops(self, crops: Tensor) -> Tensor:
        pixels = (crops - to_device_async(_MEAN, crops)) / to_device_async(_STD, crops)
        class_tokens, patch_tokens = self._network(pixels.permute(0, 3, 1, 2).to(self._dtype))
        middle, late, final = (tokens.float() for tokens in patch_tokens)
        grid_size = final.shape[1]
        center = slice(grid_size // 4, grid_size - grid_size // 4)
        parts = EmbeddingParts(
            class_token=class_tokens.float(),
            center=final[:, center, center].mean(dim=(1, 2)),
            middle_block_center=middle[:, center, center].mean(dim=(1, 2)),
            late_block_center=late[:, center, center].mean(dim=(1, 2)),
            late_block_top=late[:, : grid_size // 2, center].mean(dim=(1, 2)),
            late_block_bottom=late[:, grid_size // 2 :, center].mean(dim=(1, 2)),
        )
        return torch.cat(parts, dim=1)
