"""The negative log-likelihood of a RoI feature under FFS's flow.

For a model that was trained without a flow, one is fitted afterward.
"""

import json
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ffs_mmdet.scores.base import Arrays, Score, TrainingData, normalize_rows
from ffs_mmdet.structures.backend import FlowState

if TYPE_CHECKING:
    from ffs_mmdet.layers.flow import Flow

_STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 300, 128, 3e-4
# Relative to the features' standard deviation. ReLU leaves exact zeros, whose density is unbounded.
_NOISE_SCALE = 0.1


class FlowLikelihood(Score):
    needs = ("features",)
    # Scale each feature to the mean length of the training features. Outliers have shorter RoI
    # features than inliers, and a flow gives short features a high likelihood.
    fixed_length: ClassVar[bool] = True
    uses_trained_flow: ClassVar[bool] = True

    @classmethod
    def fit(cls, data: TrainingData) -> Arrays:
        trained_flow = data.trained_flow if cls.uses_trained_flow else None
        settings, weights = trained_flow or _fit_flow(data.boxes["features"], data.device)
        state = {"settings": np.frombuffer(json.dumps(settings).encode(), np.uint8), **weights}
        if cls.fixed_length:
            state["length"] = np.linalg.norm(data.boxes["features"], axis=1).mean(keepdims=True)
        return state

    @cached_property
    def _flow(self) -> Flow:
        import torch

        from ffs_mmdet.layers.flow import Flow

        weights = {name: torch.tensor(value) for name, value in self.state.items()}
        weights.pop("length", None)
        settings = json.loads(weights.pop("settings").numpy().tobytes())
        flow = Flow(weights["permutations"].shape[1], **settings)
        flow.load_state_dict(weights)
        return flow.requires_grad_(False)

    def __call__(self, boxes: Arrays) -> np.ndarray:
        import torch

        features = boxes["features"]
        if "length" in self.state:
            features = self.state["length"] * normalize_rows(features)
        return -self._flow.log_likelihood(torch.tensor(features).float()).numpy()


def _fit_flow(features: np.ndarray, device: str | None) -> FlowState:
    import torch

    from ffs_mmdet.layers.flow import Flow
    from ffs_mmdet.utils.device import fork_seeded_rng, resolve_device

    rows, width = torch.tensor(features, device=resolve_device(device)), 2 * features.shape[1]
    with fork_seeded_rng():
        flow = Flow(rows.shape[1], width=width).to(rows.device)
        optimizer = torch.optim.Adam(flow.parameters(), _LEARNING_RATE)
        noise_std = _NOISE_SCALE * rows.std()
        for indices in torch.randint(len(rows), (_STEP_COUNT, _BATCH_SIZE), device=rows.device):
            optimizer.zero_grad()
            batch = rows[indices]
            flow.log_likelihood(batch + noise_std * torch.randn_like(batch)).mean().neg().backward()
            optimizer.step()
    weights = {name: value.cpu().numpy() for name, value in flow.state_dict().items()}
    return FlowState({"width": width}, weights)
