"""A workaround for heap corruption in oneDNN's AVX2 kernels.

The weight gradient of a strided 1x1 convolution on channels-last input writes out of bounds if the
input has fewer channels than a SIMD register holds (torch 2.11 to 2.16). At stride 1 it does not.
"""

from torch import Tensor, nn
from torch.nn import functional as F

_MIN_SAFE_CHANNELS = 8


class SubsampledConv2d(nn.Conv2d):
    """A strided 1x1 convolution, computed at stride 1 on the subsampled input."""

    def forward(self, input: Tensor) -> Tensor:
        subsampled = input[..., :: self.stride[0], :: self.stride[1]]
        return F.conv2d(subsampled, self.weight, self.bias, groups=self.groups)


def replace_narrow_convolutions(model: nn.Module) -> None:
    """Replace each affected layer of `model` with one that shares its parameters."""
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Conv2d and _is_affected(layer):
            safe_layer = SubsampledConv2d(
                layer.in_channels,
                layer.out_channels,
                1,
                (layer.stride[0], layer.stride[1]),
                groups=layer.groups,
                device="meta",
            )
            safe_layer.weight, safe_layer.bias = layer.weight, layer.bias
            model.set_submodule(name, safe_layer.train(layer.training))


def _is_affected(layer: nn.Conv2d) -> bool:
    is_pointwise = layer.kernel_size == (1, 1) and layer.padding == (0, 0)
    return is_pointwise and layer.stride != (1, 1) and layer.in_channels < _MIN_SAFE_CHANNELS
