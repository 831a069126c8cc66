"""One kernel for a whole optimizer step."""

from typing import Any

import torch

_FUSABLE_TYPES = ("SGD", "Adam", "AdamW")


def enable_fused_optimizer(wrapper: dict[str, Any]) -> dict[str, Any]:
    """Return the `optim_wrapper` config with `fused=True`, if its optimizer supports that."""
    optimizer = wrapper.get("optimizer", {})
    if optimizer.get("type") not in _FUSABLE_TYPES or {"foreach", "dampening"} & set(optimizer):
        return wrapper
    return {**wrapper, "optimizer": {"fused": True, **optimizer}}


def initialize_momentum(optimizer: torch.optim.Optimizer | None) -> None:
    """Fused SGD fails on a parameter, such as Phi's, that has no gradient in the first step."""
    if not isinstance(optimizer, torch.optim.SGD):
        return
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if group["fused"] and group["momentum"] and parameter.requires_grad:
                optimizer.state[parameter].setdefault(
                    "momentum_buffer", torch.zeros_like(parameter)
                )
