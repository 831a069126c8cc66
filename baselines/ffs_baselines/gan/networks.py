"""A 32 x 32 DCGAN whose generator and discriminator have separate Adam optimizers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.dist import all_reduce_params
from torch import Tensor, nn
from torch.optim.adam import adam

NOISE_DIM, IMAGE_SIZE = 100, 32


def build_generator(width: int) -> nn.Module:
    """(B, NOISE_DIM, 1, 1) -> (B, 3, IMAGE_SIZE, IMAGE_SIZE) in [0, 1]."""
    layers: list[nn.Module] = [nn.ConvTranspose2d(NOISE_DIM, 4 * width, 4, bias=False)]
    for in_channels, out_channels in ((4 * width, 2 * width), (2 * width, width), (width, 3)):
        upsample = nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False)
        layers += [nn.BatchNorm2d(in_channels), nn.ReLU(), upsample]
    return nn.Sequential(*layers, nn.Sigmoid())


def build_discriminator(width: int) -> nn.Module:
    """(B, 3, IMAGE_SIZE, IMAGE_SIZE) -> (B,): the log-odds of being real."""
    layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2)]
    for in_channels in (width, 2 * width):
        downsample = nn.Conv2d(in_channels, 2 * in_channels, 4, 2, 1, bias=False)
        layers += [downsample, nn.BatchNorm2d(2 * in_channels), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(4 * width, 1, 4, bias=False), nn.Flatten(0))


class SelfOptimizingNetwork(nn.Module):
    """A network that the detector's optimizer does not update.

    Adam's moments are buffers, so that they are checkpointed like any other state.
    """

    moments: Tensor
    steps: Tensor

    def __init__(self, network: nn.Module, lr: float) -> None:
        super().__init__()
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
        self.network, self.lr = network.requires_grad_(False), lr
        self.parameter_sizes = [parameter.numel() for parameter in network.parameters()]
        self.register_buffer("moments", torch.zeros(2, sum(self.parameter_sizes)))
        self.register_buffer("steps", torch.zeros(len(self.parameter_sizes)))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network(inputs)

    @contextmanager
    def enable_gradients(self) -> Iterator[None]:
        self.network.requires_grad_(True)
        try:
            yield
        finally:
            self.network.requires_grad_(False)

    def step_optimizer(self, loss: Tensor) -> None:
        """Take one Adam step on `loss`. Compute it and call this inside `enable_gradients`."""
        parameters = list(self.network.parameters())
        gradients = [gradient.flatten() for gradient in torch.autograd.grad(loss, parameters)]
        all_reduce_params(gradients, op="mean")
        first_moments, second_moments = (
            list(moment.split(self.parameter_sizes)) for moment in self.moments
        )
        with torch.no_grad():
            adam(
                [parameter.view(-1) for parameter in parameters],
                gradients,
                first_moments,
                second_moments,
                [],
                list(self.steps),
                capturable=loss.is_cuda,
                amsgrad=False,
                beta1=0.5,
                beta2=0.999,
                lr=self.lr,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
