"""Box heads that return the features that they classify and the logits of their detections.

R is the number of RoIs, D the feature dimension and K the number of classes.
"""

from typing import Any, NamedTuple

from mmdet.models.roi_heads import BBoxHead, ConvFCBBoxHead
from torch import Tensor, nn

from ffs_mmdet.models.box_selection import select_boxes
from ffs_mmdet.models.subclasses import ModuleClass, add_mixins, get_module_class, inherits_methods
from ffs_mmdet.utils.errors import InputError


class BoxHeadOutput(NamedTuple):
    features: Tensor  # (R, D), the classifier's input
    logits: Tensor  # (R, K + 1)
    deltas: Tensor  # (R, 4 * K), or (R, 4) if regression is class-agnostic


class FeatureBoxHead(ConvFCBBoxHead):
    """`ConvFCBBoxHead` that can also return its classifier's input."""

    def forward(self, x: Tensor, with_features: bool = False) -> tuple[Tensor | None, ...]:
        """Return the logits and the deltas, preceded by the features if `with_features`."""
        for convolution in self.shared_convs:
            x = convolution(x)
        if self.shared_fcs:
            x = self._run_branch(x, (), self.shared_fcs)
        features = self._run_branch(x, self.cls_convs, self.cls_fcs)
        regression_features = self._run_branch(x, self.reg_convs, self.reg_fcs)
        logits = self.fc_cls(features) if self.with_cls else None
        deltas = self.fc_reg(regression_features) if self.with_reg else None
        return (features, logits, deltas) if with_features else (logits, deltas)

    def _run_branch(self, x: Tensor, convolutions: Any, linear_layers: Any) -> Tensor:
        for convolution in convolutions:
            x = convolution(x)
        if x.dim() > 2:
            x = (self.avg_pool(x) if self.with_avg_pool else x).flatten(1)
        for layer in linear_layers:
            x = self.relu(layer(x))
        return x


class LogitsBoxHead(BBoxHead):
    """`BBoxHead` whose detections have `logits`, and `rois`, the indices of their proposals."""

    _predict_by_feat_single = select_boxes


def extend_box_heads(config: Any) -> Any:
    """Add the mixins above to a box head's config, or to each of a cascade's, where they fit."""
    if isinstance(config, list | tuple):
        return [extend_box_heads(stage_config) for stage_config in config]
    head_class = get_module_class(config)
    mixins: list[ModuleClass] = []
    if inherits_methods(head_class, ConvFCBBoxHead, "forward"):
        mixins.append(FeatureBoxHead)
    if inherits_methods(head_class, BBoxHead, "_predict_by_feat_single"):
        mixins.append(LogitsBoxHead)
    return add_mixins(config, mixins)


def run_box_head(box_head: Any, roi_maps: Tensor) -> BoxHeadOutput:
    """Run any box head that has an `fc_cls` on pooled feature maps (R, channels, 7, 7)."""
    if isinstance(box_head, FeatureBoxHead):
        features, logits, deltas = box_head(roi_maps, with_features=True)
    else:
        # A custom `forward` does not return its features, so a hook reads the classifier's input.
        inputs: list[Tensor] = []
        with box_head.fc_cls.register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
            logits, deltas = box_head(roi_maps)
        features = inputs[0]
    return BoxHeadOutput(features.to(logits.dtype), logits, deltas)


def list_box_heads(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, BBoxHead)]


def check_reports_logits(model: nn.Module, origin: object) -> None:
    """Raise `InputError` unless `model` has box heads, and all report softmax logits."""
    box_heads = list_box_heads(model)
    if not box_heads or not all(map(_reports_softmax_logits, box_heads)):
        raise InputError(
            f"{origin}: has no R-CNN box head with a softmax over classes and background. "
            "`ffs evaluate` takes any detector's boxes as a JSON file"
        )


def _reports_softmax_logits(box_head: Any) -> bool:
    return isinstance(box_head, LogitsBoxHead) and not (
        box_head.custom_cls_channels or box_head.loss_cls.use_sigmoid
    )
