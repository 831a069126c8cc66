import numpy as np
import pytest

from ffs_mmdet.inference.cached_embeddings import CachedCropEncoder
from ffs_mmdet.scores.crop_encoder import CropEncoder
from tests import layouts


def test_each_crop_is_embedded_once_per_encoder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("ffs_mmdet.scores.crop_encoder.has_fast_bf16", lambda _: False)
    image = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
    boxes = np.array([[0, 0, 30, 30], [20, 10, 70, 50], [40, 5, 60, 25]])
    for name, width in (("first", 16), ("second", 8)):
        directory = layouts.write_dinov2(tmp_path / name, width=width, patch=14)
        expected = CropEncoder(directory, "cpu").embed_boxes([image], [boxes])
        for rows, missing_count in (([1], 1), ([2, 1, 0], 2), ([0, 2], 0)):
            encoder, counts = CachedCropEncoder(directory, "cpu"), []
            with encoder._network.register_forward_pre_hook(
                lambda _, args, counts=counts: counts.append(len(args[0]))
            ):
                actual = encoder.embed_boxes([image], [boxes[rows]])
            assert actual == pytest.approx(expected[rows], abs=1e-4)
            assert sum(counts) == missing_count
