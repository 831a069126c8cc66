"""oneDNN's float32 matrix product, which is up to twice as fast as MKL's on AMD CPUs."""

import torch
from torch import Tensor


def has_onednn() -> bool:
    """Whether oneDNN's kernels are torch's fastest here: on x86 with AVX2 or later."""
    capability = torch.backends.cpu.get_cpu_capability()
    return torch.backends.mkldnn.is_available() and capability.startswith("AVX")


def apply_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` without a backward pass."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
