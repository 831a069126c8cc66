"""Each method's weight update minus its reference's, summarized per parameter group."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from benchmarks.regression.bands import Band, create_band
from benchmarks.regression.steps import CASES, build_model, compute_update, iterate_batches
from ffs_mmdet.acceleration.switches import Switches
from ffs_mmdet.utils.seeds import derive_seed

FLOAT32_SPEEDUPS = {"mixed_precision": False}
_PROJECTION_COUNT = 4
# Relative to the difference's norm. It allows for a ReLU whose sign rounding flips.
_RELATIVE_TOLERANCE = 0.02
# Relative to the reference's norm, whose rounding error remains in the difference.
_CANCELLATION_TOLERANCE = 1e-5
_MIN_TOLERANCE = 1e-8
_GROUP_PATTERN = re.compile(r"(roi_head\.)?(bbox_head\.|regulariser\.)?\w+")


def measure_update(
    name: str, speedups: Switches = FLOAT32_SPEEDUPS, *, noise_seed: int | None = None
) -> dict[str, Band]:
    """Per parameter group: the norm of the difference, then its random projections.

    Args:
        noise_seed: perturb the weights first, as a substitute for another machine's rounding.
    """
    update = _compute_grouped_update(name, speedups, noise_seed)
    reference_name = CASES[name].reference
    reference = (
        _compute_grouped_update(reference_name, speedups, noise_seed) if reference_name else {}
    )
    bands = {}
    for group, values in update.items():
        baseline = reference.get(group, np.zeros_like(values))
        difference = values - baseline
        # RandomState's stream is frozen across NumPy releases.
        generator = np.random.RandomState(derive_seed(group))
        directions = generator.choice([-1.0, 1.0], (_PROJECTION_COUNT, len(values)))
        norm = np.linalg.norm(difference)
        tolerance = _RELATIVE_TOLERANCE * norm + _CANCELLATION_TOLERANCE * np.linalg.norm(baseline)
        bands[group] = create_band(
            [norm, *directions @ difference], max(float(tolerance), _MIN_TOLERANCE)
        )
    return bands


def _compute_grouped_update(
    name: str, speedups: Switches, noise_seed: int | None
) -> dict[str, np.ndarray]:
    model = build_model(name, speedups)
    if noise_seed is not None:
        perturb_weights(dict(model.named_parameters()), noise_seed)
    groups = defaultdict(list)
    for key, value in sorted(compute_update(model, iterate_batches(name)).items()):
        match = _GROUP_PATTERN.match(key)
        assert match
        groups[match[0]].append(value.flatten())
    return {group: torch.cat(parts).double().numpy() for group, parts in groups.items()}


@torch.no_grad()
def perturb_weights(weights: Mapping[str, Tensor], seed: int) -> None:
    """Scale each weight by up to 1 ± 1e-6, about 16 times float32's rounding error."""
    for key, value in weights.items():
        noise = np.random.RandomState(derive_seed(key, seed)).uniform(-1e-6, 1e-6, value.shape)
        value *= torch.from_numpy(1 + noise)
