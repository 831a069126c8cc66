"""SAFE (Wilson et al., ICCV 2023): a classifier of clean against attacked shortcut features."""

from typing import ClassVar

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData, normalize_rows

_BATCH_SIZE, _LEARNING_RATE, _MOMENTUM = 32, 1e-3, 0.9


class SAFE(Score):
    """As in the released code, its layers have no activation, so they are stored as one layer."""

    needs = ("shortcuts",)
    # Published: five epochs, which on VOC are about 2,000 steps. A classifier that has converged
    # detects the attack's noise, which real outliers lack. 0 takes the direction in which training
    # starts, the difference of the two means, which does not depend on the features' scale.
    step_count: ClassVar[int] = 0

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        clean, attacked = data.shortcuts
        mean = clean.mean(axis=0)
        if cls.step_count:
            weight, bias = _train_classifier(
                clean - mean, attacked - mean, cls.step_count, data.device
            )
        else:
            weight, bias = (
                normalize_rows((attacked.mean(axis=0) - mean)[None]),
                np.zeros(1, np.float32),
            )
        return {"mean": mean, "weight": weight[0], "bias": bias}

    def __call__(self, boxes: Arrays) -> np.ndarray:
        return (boxes["shortcuts"] - self.state["mean"]) @ self.state["weight"] + self.state["bias"]


def _train_classifier(
    clean: np.ndarray, attacked: np.ndarray, step_count: int, device: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight (1, D) and the bias (1,)."""
    import torch
    from torch import nn

    from ffs_mmdet.layers.linear import extract_affine_map
    from ffs_mmdet.utils.device import fork_seeded_rng, resolve_device

    width = clean.shape[1]
    rows = torch.tensor(np.concatenate([clean, attacked]), device=resolve_device(device))
    targets = (torch.arange(len(rows)) >= len(clean)).to(rows)
    with fork_seeded_rng():
        network = nn.Sequential(
            nn.Linear(width, width // 2),
            nn.Linear(width // 2, width // 4),
            nn.Dropout(),
            nn.Linear(width // 4, 1),
        ).to(rows.device)
        optimizer = torch.optim.SGD(network.parameters(), _LEARNING_RATE, _MOMENTUM)
        for batch in torch.randint(len(rows), (step_count, _BATCH_SIZE), device=rows.device):
            optimizer.zero_grad()
            nn.BCEWithLogitsLoss()(network(rows[batch])[:, 0], targets[batch]).backward()
            optimizer.step()
    return extract_affine_map(network.eval(), width)
