"""The weight and bias of any module that computes an affine function."""

import numpy as np
import torch
from torch import nn


@torch.no_grad()
def extract_affine_map(module: nn.Module, input_dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return weight (outputs, input_dim) and bias, from the outputs at zero and at unit vectors."""
    inputs = torch.cat([torch.zeros(1, input_dim), torch.eye(input_dim)])
    outputs = module(inputs.to(next(module.parameters()))).cpu().numpy()
    return (outputs[1:] - outputs[0]).T, outputs[0]
