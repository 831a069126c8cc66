"""DBEA: two heads that agree on objects and disagree elsewhere.

The paper's loss formulas and weights were not available, so these are this project's choices. See
docs/situation-monitor.md.
"""

import copy
from typing import Any

import torch
from mmdet.models.layers import inverse_sigmoid
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from ffs_baselines.dino.head import QueryHead
from ffs_mmdet.utils.errors import InputError


def compute_aiding_loss(alpha: Tensor, beta: Tensor, matched: Tensor) -> Tensor:
    """The mean absolute difference on matched queries: (..., N), (..., N), (...) -> scalar."""
    return _compute_masked_mean((alpha - beta).abs().mean(dim=-1), matched)


def compute_quelling_loss(alpha: Tensor, beta: Tensor, matched: Tensor, scale: float) -> Tensor:
    """The mean of exp(-difference / scale) on the other queries: 1 where the heads agree."""
    return _compute_masked_mean(((alpha - beta).abs().mean(dim=-1) / -scale).exp(), 1 - matched)


def compute_diversity_loss(alpha_logits: Tensor, beta_logits: Tensor) -> Tensor:
    """The mean cosine similarity, over all queries."""
    return F.cosine_similarity(alpha_logits, beta_logits, dim=-1).mean()


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


class Tandem(nn.Module):
    """Two layers with the same architecture and separate weights. The output is their mean."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.alpha, self.beta = layer, copy.deepcopy(layer)
        for module in self.beta.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward_both(self, x: Tensor) -> Tensor:
        return torch.stack([self.alpha(x), self.beta(x)])

    def forward(self, x: Tensor) -> Tensor:
        return self.forward_both(x).mean(dim=0)


@MODELS.register_module()
class TandemHead(QueryHead):
    """A `QueryHead` with two class heads and two box heads per doubled decoder layer.

    Args:
        doubled_layers: how many decoder layers, from the last, get two heads. All by default.
        lambda_ta: weight of tandem aiding, on class probabilities and on boxes.
        lambda_tq: weight of tandem quelling, on the same outputs.
        lambda_div: weight of the diversity loss.
        quelling_scale: the difference at which quelling has fallen to 1 / e.
    """

    columns = (*QueryHead.columns, "box_gaps")
    cls_branches: Any
    reg_branches: Any

    def __init__(
        self,
        *,
        doubled_layers: int | None = None,
        lambda_ta: float = 10.0,
        lambda_tq: float = 1.0,
        lambda_div: float = 0.01,
        quelling_scale: float = 0.1,
        **dino_options: Any,
    ) -> None:
        super().__init__(**dino_options)
        layer_count = self.num_pred_layer - 1
        doubled_count = layer_count if doubled_layers is None else doubled_layers
        if not 1 <= doubled_count <= layer_count or quelling_scale <= 0:
            raise InputError(
                f"DBEA: doubled_layers must be in [1, {layer_count}] and quelling_scale > 0, "
                f"got {doubled_layers=}, {quelling_scale=}"
            )
        self.doubled_layer_indices = range(layer_count - doubled_count, layer_count)
        self.lambda_ta, self.lambda_tq, self.lambda_div = lambda_ta, lambda_tq, lambda_div
        self.quelling_scale = quelling_scale
        for branches in (self.cls_branches, self.reg_branches):
            for layer in self.doubled_layer_indices:
                branches[layer] = Tandem(branches[layer])

    def init_weights(self) -> None:
        """Apply DINO's initialization to the alpha heads, then to the beta heads."""
        tandems = self.cls_branches, self.reg_branches
        for head_name in ("alpha", "beta"):
            self.cls_branches, self.reg_branches = (
                nn.ModuleList(getattr(branch, head_name, branch) for branch in branches)
                for branches in tandems
            )
            super().init_weights()
        self.cls_branches, self.reg_branches = tandems

    def _predict_with_both_heads(
        self, layer: int, hidden: Tensor, references: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return logits (2, B, Q, K) and boxes (2, B, Q, 4)."""
        box_deltas = self.reg_branches[layer].forward_both(hidden[layer])
        boxes = (box_deltas + inverse_sigmoid(references[layer].detach())).sigmoid()
        return self.cls_branches[layer].forward_both(hidden[layer]), boxes

    def compute_extra_losses(
        self, hidden: Tensor, references: list[Tensor], matched: Tensor
    ) -> dict[str, Tensor]:
        layer_outputs = [
            self._predict_with_both_heads(layer, hidden, references)
            for layer in self.doubled_layer_indices
        ]
        logits, boxes = (torch.stack(parts, dim=1) for parts in zip(*layer_outputs, strict=True))
        matched = matched[self.doubled_layer_indices.start :]
        loss_inputs = [(pair[0], pair[1], matched) for pair in (logits.sigmoid(), boxes)]
        class_aiding, box_aiding = (compute_aiding_loss(*inputs) for inputs in loss_inputs)
        class_quelling, box_quelling = (
            compute_quelling_loss(*inputs, self.quelling_scale) for inputs in loss_inputs
        )
        return {
            "loss_aiding": self.lambda_ta * (class_aiding + box_aiding),
            "loss_quelling": self.lambda_tq * (class_quelling + box_quelling),
            "loss_diversity": self.lambda_div * compute_diversity_loss(logits[0], logits[1]),
            "gap_matched": box_aiding.detach(),
            "gap_unmatched": compute_aiding_loss(boxes[0], boxes[1], 1 - matched).detach(),
        }

    def compute_extra_fields(self, hidden: Tensor, references: list[Tensor]) -> dict[str, Tensor]:
        alpha, beta = self._predict_with_both_heads(
            self.doubled_layer_indices[-1], hidden, references
        )[1]
        return {"box_gaps": alpha - beta}
