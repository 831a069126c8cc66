"""ResNet and RegNet with each convolution fused with its frozen BatchNorm, shortcut and ReLU."""

import itertools
from functools import cached_property
from typing import Any

import torch
from mmdet.models.backbones import RegNet, ResNet
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from ffs_mmdet.acceleration.common import AcceleratedModule, get_compute_dtype, map_over_images
from ffs_mmdet.acceleration.convolution import convolve_fused, is_fusable_convolution
from ffs_mmdet.acceleration.norm_folding import fold_norms


class FusedResNet(AcceleratedModule, ResNet):
    @cached_property
    def is_fusable(self) -> bool:
        """Whether the fused `forward` computes all that the parent's would."""
        if not self.norm_eval or self.deep_stem or self.avg_down or self.with_cp:
            return False
        return all(_is_fusable_layer(layer) for layer in self.modules() if layer is not self)

    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "fused_convolutions": self.is_fusable}

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if not self.is_fusable:
            return super().forward(x)
        run_first_stage = self._run_stem_and_first_stage
        is_frozen = self.frozen_stages >= 1
        outputs = list(map_over_images(run_first_stage, x) if is_frozen else run_first_stage(x))
        for name in self.res_layers[1:]:
            outputs.append(self._run_stage(getattr(self, name), outputs[-1]))
        return tuple(output for stage, output in enumerate(outputs) if stage in self.out_indices)

    def _run_stem_and_first_stage(self, x: Tensor) -> tuple[Tensor]:
        x = self._convolve(self.conv1, x, self.norm1)
        if not isinstance(self, RegNet):
            x = self.maxpool(x) if x.requires_grad or self.cuda_branches else _pool_activations(x)
        return (self._run_stage(self.layer1, x),)

    def _run_stage(self, blocks: Any, x: Tensor) -> Tensor:
        layers = list(map(_list_layers, blocks))
        folded = {}
        if self.cuda_branches and torch.is_grad_enabled() and not torch.compiler.is_compiling():
            folded = fold_norms(list(itertools.chain(*layers)), get_compute_dtype(x))
        for block, (*inner_layers, (last_conv, last_norm)) in zip(blocks, layers, strict=True):
            # Called as a module, since SAFE reads its output through a hook.
            shortcut = x if block.downsample is None else block.downsample(x)
            for conv, norm in inner_layers:
                x = self._convolve(conv, x, norm, folded=folded.get(conv))
            x = self._convolve(
                last_conv, x, last_norm, shortcut=shortcut, folded=folded.get(last_conv)
            )
        return x

    def _convolve(self, conv: Any, x: Tensor, norm: Any, **options: Any) -> Tensor:
        return convolve_fused(
            conv,
            x,
            norm,
            relu=True,
            onednn=not self.cuda_branches,
            triton=self.triton_kernels,
            **options,
        )


class FusedShortcut(AcceleratedModule, nn.Sequential):
    """A block's `downsample`: a convolution and a frozen BatchNorm."""

    def forward(self, input: Tensor) -> Tensor:
        conv, norm = self
        return convolve_fused(
            conv, input, norm, onednn=not self.cuda_branches, triton=self.triton_kernels
        )


def _list_layers(block: Any) -> list[tuple[Any, Any]]:
    """Return each convolution of a block's main path with its norm."""
    layers = [(block.conv1, block.norm1), (block.conv2, block.norm2)]
    return layers if isinstance(block, BasicBlock) else [*layers, (block.conv3, block.norm3)]


def _is_fusable_layer(layer: nn.Module) -> bool:
    if isinstance(layer, BasicBlock | Bottleneck):
        has_stock_forward = type(layer).forward in (BasicBlock.forward, Bottleneck.forward)
        return has_stock_forward and not getattr(layer, "with_plugins", False)
    if type(layer) is nn.BatchNorm2d:
        return layer.affine and layer.track_running_stats
    return is_fusable_convolution(layer) or isinstance(
        layer, nn.Sequential | nn.ReLU | nn.MaxPool2d
    )


def _pool_activations(x: Tensor) -> Tensor:
    """ResNet's 3 x 3 max pooling. Non-negative floats have the same order as their bits."""
    bits = x.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[x.element_size()])
    for _ in ("rows", "columns"):
        even, odd = bits[:, :, 0::2], bits[:, :, 1::2]
        bits = even.clone()
        bits[:, :, : odd.shape[2]].clamp_(min=odd)
        bits[:, :, 1:].clamp_(min=odd[:, :, : even.shape[2] - 1])
        bits = bits.transpose(2, 3)
    return bits.view(x.dtype)
