"""The one function that builds a detector with its speed-ups."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from torch import nn

from ffs_mmdet.acceleration.common import AcceleratedModule
from ffs_mmdet.acceleration.config_rewriting import rewrite_config
from ffs_mmdet.acceleration.layer_conversion import convert_layers
from ffs_mmdet.acceleration.layout import convert_weights_to_channels_last
from ffs_mmdet.acceleration.narrow_convolution import replace_narrow_convolutions
from ffs_mmdet.acceleration.switches import Switches, resolve_speedups
from ffs_mmdet.layers.onednn import has_onednn
from ffs_mmdet.utils.device import has_fast_bf16, supports_triton

# These apply to any detector. The others apply only if a module reports them.
_GENERIC_SPEEDUPS = (
    "channels_last",
    "mixed_precision",
    "whole_batch",
    "triton_kernels",
    "batched_inference",
)


@dataclass(frozen=True)
class Acceleration:
    """What `build_detector` applied."""

    speedups: tuple[str, ...] = ()
    cuda_branches: bool = False


def build_detector(
    model_config: Mapping[str, Any],
    speedups: Switches = None,
    device: str | torch.device = "cpu",
    cuda_branches: bool | None = None,
    *,
    convert_norms: Callable[[nn.Module], nn.Module] | None = None,
) -> nn.Module:
    """Build a detector on `device`. `model_config` is not changed.

    Args:
        speedups: a config's `speedups`.
        cuda_branches: take the code path written for GPUs on a CPU too. A GPU always takes it.
        convert_norms: converts to or from SyncBN, which decides whether convolutions are fused.
    """
    device_type = torch.device(device).type
    cuda_branches = bool(cuda_branches) or device_type != "cpu"
    names = _select_for_hardware(resolve_speedups(speedups), torch.device(device), cuda_branches)
    config = ConfigDict(copy.deepcopy(model_config))
    rewrite_config(config, names, cuda_branches)
    detector: Any = MODELS.build(config).to(device)
    if convert_norms is not None:
        detector = convert_norms(detector)
    if device_type == "cpu":
        replace_narrow_convolutions(detector)
    convert_layers(detector, names, cuda_branches)
    for module in detector.modules():
        if isinstance(module, AcceleratedModule):
            module.triton_kernels = "triton_kernels" in names
    if "channels_last" in names:
        convert_weights_to_channels_last(detector)
    if "whole_batch" in names:
        detector.data_preprocessor._non_blocking = True
    detector.acceleration = Acceleration(_list_applied(detector, names), cuda_branches)
    return detector


def get_acceleration(detector: nn.Module) -> Acceleration:
    """A detector that `build_detector` did not build has no speed-ups."""
    return getattr(detector, "acceleration", Acceleration())


def _select_for_hardware(names: list[str], device: torch.device, cuda_branches: bool) -> list[str]:
    is_useful = {
        "mixed_precision": has_fast_bf16(device.type),
        "onednn_linear": has_onednn() and not cuda_branches,
        "roi_align": not cuda_branches,
        "triton_kernels": supports_triton(device),
        "whole_batch": cuda_branches,
    }
    return [name for name in names if is_useful.get(name, True)]


def _list_applied(detector: nn.Module, names: list[str]) -> tuple[str, ...]:
    applied = set(_GENERIC_SPEEDUPS)
    for module in detector.modules():
        if isinstance(module, AcceleratedModule):
            applied.update(name for name, active in module.get_speedups().items() if active)
    return tuple(name for name in names if name in applied)
