"""Tensors that depend on shapes and settings alone, so that no step copies them to the device."""

from collections.abc import Callable, Hashable
from functools import lru_cache

import torch
from torch import Tensor


def cache_constant(maxsize: int) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Cache a function's tensor, except under `torch.compile`, which traces the function."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        # A tensor from inference mode could not be saved for a later backward pass.
        cached_function = lru_cache(maxsize)(torch.inference_mode(False)(function))

        def get_tensor(*arguments: Hashable) -> Tensor:
            return (function if torch.compiler.is_compiling() else cached_function)(*arguments)

        return get_tensor

    return decorate


@cache_constant(maxsize=1024)
def get_constant(values: tuple[object, ...], device: torch.device) -> Tensor:
    return torch.tensor(values, device=device)
