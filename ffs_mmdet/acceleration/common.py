"""The base class and the tensor helpers of the speed-ups."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

_MIN_SPLIT_BYTES = 2**24


class AcceleratedModule(nn.Module):
    """The base of the mixins that implement speed-ups. They add no parameters or buffers.

    Args:
        cuda_branches: take the code path written for GPUs.
    """

    # Whether to call `gpu_operators`. `build_detector` sets this.
    triton_kernels = False

    def __init__(self, *args: Any, cuda_branches: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cuda_branches = cuda_branches

    if TYPE_CHECKING:
        # The attributes come from MMDetection's untyped classes.
        def __getattr__(self, name: str) -> Any: ...

    def get_speedups(self) -> dict[str, bool]:
        """Map each speed-up of this class to whether the module's settings support it."""
        return {}


def get_compute_dtype(x: Tensor) -> torch.dtype:
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def map_over_images(
    function: Callable[[Tensor], tuple[Tensor, ...]], x: Tensor
) -> tuple[Tensor, ...]:
    """Return `function(x)`, for a `function` that saves nothing for a backward pass.

    On a CPU, a large batch runs one image at a time, since its short-lived tensors would
    fragment the heap.
    """
    if not x.is_cpu or len(x) == 1 or x.nbytes < _MIN_SPLIT_BYTES:
        return function(x)
    return tuple(map(torch.cat, zip(*map(function, x.split(1)), strict=True)))


def flatten_pixels(features: Tensor) -> Tensor:
    """(B, C, H, W) -> (B * H * W, C), without a copy if `features` is channels-last."""
    return features.permute(0, 2, 3, 1).reshape(-1, features.shape[1])


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """(B, N, C) and (B, M) -> (B, M, C). `take_along_dim` would launch a second kernel."""
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[2]))
