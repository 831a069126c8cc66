"""The second stage's layers: a class, a class-agnostic box correction, and a quality."""

from typing import Any, NamedTuple

import torch
from mmdet.models.roi_heads import BBoxHead
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ffs_mmdet.models.dinov2.pooling import COARSE_GRID, FINE_GRID, SIMILARITY_GRID, RoIFeatures


class QualityBoxOutput(NamedTuple):
    features: Tensor  # (R, D), the classifier's input
    logits: Tensor  # (R, K + 1)
    deltas: Tensor  # (R, 4)
    quality_logits: Tensor  # (R,): the IoU of the corrected box with any object
    tokens: Tensor  # (R, token_dim): the mean of the frozen tokens in the RoI


@MODELS.register_module()
class QualityBoxHead(BBoxHead):
    """Only the classifier reads the mean tokens, which would tie the quality to known classes."""

    def __init__(
        self,
        *,
        channels: int,
        fine_channels: int,
        token_dim: int,
        hidden_dim: int = 256,
        **arguments: Any,
    ) -> None:
        super().__init__(
            in_channels=hidden_dim, roi_feat_size=1, reg_class_agnostic=True, **arguments
        )
        self.token_dim = token_dim
        spatial_dim = channels * COARSE_GRID**2 + fine_channels * FINE_GRID**2 + SIMILARITY_GRID**2
        self.fc_spatial = nn.Linear(spatial_dim, hidden_dim)
        self.spatial_norm = nn.LayerNorm(hidden_dim)
        self.fc_features = nn.Linear(hidden_dim + 2 * token_dim, hidden_dim)
        self.fc_localization = nn.Linear(hidden_dim, hidden_dim)
        self.fc_quality = nn.Linear(hidden_dim, 1)

    def forward(self, rois: RoIFeatures) -> QualityBoxOutput:
        spatial = functional.gelu(self.spatial_norm(self.fc_spatial(rois.spatial)))
        features = functional.relu(self.fc_features(torch.cat([spatial, rois.semantic], dim=1)))
        localization = functional.gelu(self.fc_localization(spatial))
        deltas, quality_logits = self.fc_reg(localization), self.fc_quality(localization)[:, 0]
        tokens = rois.semantic[:, : self.token_dim]
        return QualityBoxOutput(features, self.fc_cls(features), deltas, quality_logits, tokens)
