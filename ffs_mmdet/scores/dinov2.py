"""DINOv2 from Hugging Face's files, for inference.

Importing transformers or timm would add over a second to the start of every command.
"""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from ffs_mmdet.layers.onednn import apply_onednn_linear, has_onednn
from ffs_mmdet.scores.encoder_files import CONFIG_FILE, WEIGHTS_FILE
from ffs_mmdet.utils.errors import InputError

# The number of blocks whose patch tokens the network returns.
BLOCK_COUNT = 3
_MLP_RATIO, _NORM_EPSILON = 4, 1e-6


class DINOv2Config(NamedTuple):
    """The keys of Hugging Face's `config.json` that determine the network."""

    patch_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int


class _FrozenLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if input.is_cpu and self.weight.dtype == torch.float32 and has_onednn():
            return apply_onednn_linear(input, self.weight, self.bias)
        return super().forward(input)


class _Block(nn.Module):
    """`nn.TransformerEncoderLayer` would materialize the attention matrix on a CPU."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.norm1, self.norm2 = (nn.LayerNorm(width, _NORM_EPSILON) for _ in range(2))
        self.qkv, self.projection = _FrozenLinear(width, 3 * width), _FrozenLinear(width, width)
        self.fc1 = _FrozenLinear(width, _MLP_RATIO * width)
        self.fc2 = _FrozenLinear(_MLP_RATIO * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        projections = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.head_count, -1))
        heads = functional.scaled_dot_product_attention(*projections.permute(2, 0, 3, 1, 4))
        tokens = tokens + self.projection(heads.transpose(1, 2).flatten(2))
        return tokens + self.fc2(functional.gelu(self.fc1(self.norm2(tokens))))


class DINOv2(nn.Module):
    """Takes any image size that its patch size divides."""

    def __init__(self, config: DINOv2Config, position_count: int) -> None:
        super().__init__()
        width = config.hidden_size
        self.patch_embedding = nn.Conv2d(3, width, config.patch_size, config.patch_size)
        self.class_token = nn.Parameter(torch.empty(1, 1, width))  # with its position added
        grid_size = math.isqrt(position_count)
        self.positions = nn.Parameter(torch.empty(1, width, grid_size, grid_size))
        self.blocks = nn.ModuleList(
            _Block(width, config.num_attention_heads) for _ in range(config.num_hidden_layers)
        )
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the class tokens (B, D), and the patch tokens (B, h, w, D) of BLOCK_COUNT blocks.

        In DINOv2-small those are the blocks 6, 9 and 12. All tokens pass the final normalization.
        """
        patches = self.patch_embedding(images)
        grid_size = patches.shape[2:]
        # Stored models depend on the antialiasing, which Hugging Face's implementation lacks.
        positions = functional.interpolate(
            self.positions.float(), grid_size, mode="bicubic", antialias=True
        )
        tokens = (patches + positions.to(patches.dtype)).flatten(2).mT
        tokens = torch.cat([self.class_token.expand(len(tokens), -1, -1), tokens], dim=1)
        last_index = len(self.blocks) - 1
        block_indices, outputs = (last_index // 2, last_index * 3 // 4, last_index), {}
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in block_indices:
                outputs[index] = self.norm(tokens)
        patch_tokens = [outputs[index][:, 1:].unflatten(1, grid_size) for index in block_indices]
        return outputs[last_index][:, 0], patch_tokens


# Detector and verifier get the same network, for as long as one of them references it.
_networks = WeakValueDictionary[tuple[object, ...], DINOv2]()


def read_dinov2_config(directory: Path) -> DINOv2Config:
    with _report_damage(directory):
        config = json.loads((directory / CONFIG_FILE).read_bytes())
        return DINOv2Config(*(config[key] for key in DINOv2Config._fields))


def load_dinov2(directory: Path, device: torch.device, dtype: torch.dtype) -> DINOv2:
    """Return the frozen network."""
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    with _report_damage(directory):
        status = (directory / WEIGHTS_FILE).stat()
        key = (directory.resolve(), status.st_ino, status.st_mtime_ns, device, dtype)
        if (network := _networks.get(key)) is None:
            network = _networks[key] = _build_network(directory).to(device, dtype)
    return network


@contextmanager
def _report_damage(directory: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, FileNotFoundError, ValueError, KeyError, RuntimeError) as error:
        raise InputError(f"{directory}: damaged, or not a DINOv2 model ({error})") from error


def _build_network(directory: Path) -> DINOv2:
    config, weights = read_dinov2_config(directory), load_file(directory / WEIGHTS_FILE)
    class_position, positions = weights["embeddings.position_embeddings"].tensor_split([1], dim=1)
    with torch.device("meta"):
        network = DINOv2(config, positions.shape[1])
    state = {
        "class_token": weights["embeddings.cls_token"] + class_position,
        "positions": positions.mT.reshape(network.positions.shape),
    }
    for kind in ("weight", "bias"):
        state[f"patch_embedding.{kind}"] = weights[f"embeddings.patch_embeddings.projection.{kind}"]
        state[f"norm.{kind}"] = weights[f"layernorm.{kind}"]
        for index in range(config.num_hidden_layers):
            state |= _convert_block(weights, index, kind)
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)


def _convert_block(weights: Mapping[str, Tensor], index: int, kind: str) -> dict[str, Tensor]:
    """Return a block's parameters of one `kind`, with each LayerScale folded into its layer."""
    prefix = f"encoder.layer.{index}"

    def get_parameter(layer: str, scale: str | None = None) -> Tensor:
        values = weights[f"{prefix}.{layer}.{kind}"]
        return (
            torch.einsum("o,o...->o...", weights[f"{prefix}.{scale}.lambda1"], values)
            if scale
            else values
        )

    projections = [
        get_parameter(f"attention.attention.{name}") for name in ("query", "key", "value")
    ]
    parameters = {
        "norm1": get_parameter("norm1"),
        "qkv": torch.cat(projections),
        "projection": get_parameter("attention.output.dense", "layer_scale1"),
        "norm2": get_parameter("norm2"),
        "fc1": get_parameter("mlp.fc1"),
        "fc2": get_parameter("mlp.fc2", "layer_scale2"),
    }
    return {f"blocks.{index}.{name}.{kind}": values for name, values in parameters.items()}
