"""`DeltaXYWHBBoxCoder` for boxes (..., 4). The coder itself waits for the device at each call."""

import math
from typing import Any

import torch
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import Tensor

from ffs_mmdet.acceleration.constants import get_constant

# MMDetection's bound on the log of a decoded side over its prior's.
_MAX_LOG_RATIO = math.log(1000 / 16)


def is_standard_coder(coder: Any) -> bool:
    """Whether the functions below implement all settings of `coder`."""
    return type(coder) is DeltaXYWHBBoxCoder and not (coder.add_ctr_clamp or any(coder.means))


def encode_boxes(coder: Any, priors: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
    """Return the deltas from `priors` to `boxes`, and 0 where `mask` (..., 1) is False."""
    (prior_centers, prior_sizes), (centers, sizes) = _split_boxes(priors), _split_boxes(boxes)
    deltas = torch.cat([(centers - prior_centers) / prior_sizes, (sizes / prior_sizes).log()], -1)
    return (deltas / get_constant(tuple(coder.stds), priors.device)).where(mask, 0)


def decode_boxes(coder: Any, priors: Tensor, deltas: Tensor) -> Tensor:
    prior_centers, prior_sizes = _split_boxes(priors)
    deltas = deltas * get_constant(tuple(coder.stds), priors.device)
    centers = prior_centers + prior_sizes * deltas[..., :2]
    radii = prior_sizes * deltas[..., 2:].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp() * 0.5
    return torch.cat([centers - radii, centers + radii], dim=-1)


def _split_boxes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centers and the sizes."""
    return (boxes[..., :2] + boxes[..., 2:]) * 0.5, boxes[..., 2:] - boxes[..., :2]
