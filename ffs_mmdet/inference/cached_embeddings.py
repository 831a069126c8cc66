"""The verifier's embeddings on disk, for callers that run many models on the same images."""

import inspect
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ffs_mmdet.scores.crop_encoder import CropEncoder
from ffs_mmdet.scores.dinov2 import DINOv2
from ffs_mmdet.scores.encoder_files import WEIGHTS_FILE
from ffs_mmdet.storage.feature_cache import FeatureCache, compute_cache_key
from ffs_mmdet.utils.files import compute_digest, get_cache_directory

_MAX_BYTES = 2**30


class CachedCropEncoder(CropEncoder):
    """On a CPU, an entry is keyed by the crop's pixels and the encoder's weights and code."""

    def _embed_crops(self, crops: Tensor) -> Tensor:
        if not crops.is_cpu:
            return super()._embed_crops(crops)
        keys = [compute_cache_key(self._settings, crop) for crop in crops.numpy()]
        rows = {key: row for key in keys if (row := self._cache.load(key)) is not None}
        if missing := [index for index, key in enumerate(keys) if key not in rows]:
            embeddings = super()._embed_crops(crops[missing]).numpy()
            for index, row in zip(missing, embeddings, strict=True):
                rows[keys[index]] = row
                self._cache.store(keys[index], row)
        return torch.from_numpy(np.stack([rows[key] for key in keys]))

    @cached_property
    def _cache(self) -> FeatureCache:
        return FeatureCache(_MAX_BYTES, get_cache_directory() / "embeddings")

    @cached_property
    def _settings(self) -> list[object]:
        code_files = (Path(inspect.getfile(source)) for source in (CropEncoder, DINOv2))
        return [self._dtype, *map(compute_digest, (self._directory / WEIGHTS_FILE, *code_files))]
