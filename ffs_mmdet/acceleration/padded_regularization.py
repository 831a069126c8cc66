"""`OutlierRegularization.regularise` on padded inliers, with all draws in one pass."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.acceleration.padded_rois import PaddedInliers
from ffs_mmdet.layers.energy import compute_energy
from ffs_mmdet.models.outlier_losses import compute_masked_mean
from ffs_mmdet.models.regularization import Inliers
from ffs_mmdet.models.step import create_step_generator, get_current_iteration
from ffs_mmdet.models.synthesizer import StaticSynthesizer


def supports_padded_inliers(head: Any) -> bool:
    synthesizer = head.synthesizer
    return not head.has_inlier_observers and (
        synthesizer is None
        or (
            isinstance(synthesizer, StaticSynthesizer)
            and synthesizer.supports_static_step
            and "mask" in inspect.signature(head.outlier_loss.forward).parameters
        )
    )


def remove_padding(inliers: PaddedInliers) -> Inliers:
    """This synchronizes with the device."""
    rows = inliers.mask.nonzero(as_tuple=True)
    features, logits, labels = (values[rows] for values in inliers[:3])
    return Inliers(features, logits, labels, inliers.mask.sum(dim=1).tolist())


def sample_step_noise(head: Any, images: Tensor) -> Tensor | None:
    """Return the noise of each draw in the current step; None if it has no outlier loss."""
    if head.synthesizer is None or get_current_iteration() < head.start_iter:
        return None
    generator = create_step_generator("synthesis", images.device)
    draw_count = math.ceil(len(images) / head.images_per_draw)
    return torch.stack([head.synthesizer.sample_noise(generator) for _ in range(draw_count)])


def regularise_padded(head: Any, inliers: PaddedInliers, noise: Tensor | None) -> dict[str, Tensor]:
    if head.synthesizer is None:
        return {}
    features = inliers.features if head.fit_reaches_detector else inliers.features.detach()
    losses = head.synthesizer.observe(
        features.flatten(0, 1), inliers.labels.flatten(), inliers.mask.flatten()
    )
    if noise is None:
        return losses
    logits, mask = (
        _group_images(values, head.images_per_draw) for values in (inliers.logits, inliers.mask)
    )
    with torch.set_grad_enabled(head.loss_reaches_synthesizer and torch.is_grad_enabled()):
        outliers, statistics = head.synthesizer.transform_noise(noise)
    outlier_logits = head.last_box_head.fc_cls(outliers)
    has_inliers = mask.any(dim=1)
    draw_losses = head.outlier_loss(logits, outlier_logits, mask) * has_inliers
    outlier_energies = compute_energy(outlier_logits.detach()).mean(dim=1)
    gaps = outlier_energies - compute_masked_mean(compute_energy(logits.detach()), mask)
    return losses | {
        "loss_outlier": head.alpha * draw_losses.mean(),
        "energy_gap": compute_masked_mean(gaps, has_inliers),
        **statistics,
    }


def _group_images(values: Tensor, images_per_draw: int) -> Tensor:
    """(B, N, ...) -> (draws, images_per_draw * N, ...), with zeros for missing images."""
    if missing_count := -len(values) % images_per_draw:
        values = F.pad(values, (0, 0) * (values.ndim - 1) + (0, missing_count))
    return values.unflatten(0, (-1, images_per_draw)).flatten(1, 2)
