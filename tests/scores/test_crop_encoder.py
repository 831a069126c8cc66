"""The crops against Pillow, and their embeddings against transformers' DINOv2."""

import numpy as np
import pytest
import torch
from timm.layers import resample_abs_pos_embed
from transformers import Dinov2Config, Dinov2Model

from ffs_mmdet.scores.crop_encoder import CropEncoder
from ffs_mmdet.scores.crops import CROP_SIZE, crop_on_device, crop_with_pillow
from ffs_mmdet.scores.dinov2 import load_dinov2


def write_reference_network(directory, image_size):
    """Return a saved network whose position embeddings are resampled as timm's are."""
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_attention_heads=2, image_size=image_size)
    network = Dinov2Model(config).eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    network.save_pretrained(directory)
    network.embeddings.interpolate_pos_encoding = lambda _, height, width: resample_abs_pos_embed(
        network.embeddings.position_embeddings, [height // 14, width // 14]
    )
    return network


def compute_reference_tokens(network, images):
    outputs = network(images, output_hidden_states=True).hidden_states
    return {number: network.layernorm(outputs[number]) for number in (6, 9, 12)}


@pytest.mark.parametrize("shape", [(70, 70), (28, 56), (112, 84)])
def test_network_matches_transformers(shape, tmp_path):
    network = write_reference_network(tmp_path, 70)
    images = torch.randn(2, 3, *shape)
    expected = compute_reference_tokens(network, images)
    class_tokens, patch_tokens = load_dinov2(tmp_path, torch.device("cpu"), torch.float32)(images)
    torch.testing.assert_close(class_tokens, expected[12][:, 0], atol=1e-4, rtol=0)
    for actual, tokens in zip(patch_tokens, expected.values(), strict=True):
        grid = tokens[:, 1:].unflatten(1, (shape[0] // 14, shape[1] // 14))
        torch.testing.assert_close(actual, grid, atol=1e-4, rtol=0)


def test_embedding_parts_are_means_of_the_reference_tokens(tmp_path, monkeypatch):
    monkeypatch.setattr("ffs_mmdet.scores.crop_encoder.has_fast_bf16", lambda _: False)
    network = write_reference_network(tmp_path, 518)
    image = np.random.default_rng(0).integers(256, size=(CROP_SIZE, CROP_SIZE, 3), dtype=np.uint8)
    box = np.array([[0, 0, CROP_SIZE, CROP_SIZE]])
    actual = CropEncoder(tmp_path, "cpu").embed_boxes([image], [box])

    pixels = (image / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    tokens = compute_reference_tokens(network, torch.Tensor(pixels).permute(2, 0, 1)[None])
    grids = {number: block[0, 1:].reshape(12, 12, -1) for number, block in tokens.items()}
    regions = [grids[number][3:9, 3:9] for number in (12, 6, 9)]
    regions += [grids[9][:6, 3:9], grids[9][6:, 3:9]]
    expected = [tokens[12][0, 0], *(region.mean(dim=(0, 1)) for region in regions)]
    assert actual[0] == pytest.approx(torch.cat(expected).numpy(), abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (90, 60), (500, 640)])
def test_device_crops_match_pillow(shape):
    rng = np.random.default_rng(0)
    # Pillow clips between its two passes, which this range of values avoids.
    pixels = rng.integers(50, 205, size=(*shape, 3), dtype=np.uint8)
    boxes = np.sort(rng.random((35, 2, 2)) * shape[::-1], axis=1).reshape(-1, 4)
    boxes[:2] = [[0, 0, 0, 0], [0, 0, *shape[::-1]]]
    actual = torch.stack(list(crop_on_device(pixels, boxes, torch.device("cpu"))))
    expected = torch.stack(list(crop_with_pillow(pixels, boxes))).float()
    torch.testing.assert_close(actual, expected, atol=1.3, rtol=0)


def test_device_crops_are_data_independent():
    pixels, boxes = np.zeros((40, 60, 3), np.uint8), np.array([[3, 4, 30, 20]])
    (crop,) = crop_on_device(pixels, boxes, torch.device("meta"))
    assert crop.is_meta
    assert crop.shape == (CROP_SIZE, CROP_SIZE, 3)
