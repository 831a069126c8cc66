"""The static training step and a static prediction pass, replayed from CUDA graphs."""

from functools import cached_property
from typing import Any, Self

import torch
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ffs_mmdet.acceleration.backbone import FusedResNet
from ffs_mmdet.acceleration.cuda_graphs import GraphCache, has_known_class
from ffs_mmdet.acceleration.padded_rois import pool_boxes, supports_padded_pooling
from ffs_mmdet.acceleration.padded_targets import PaddedTargets
from ffs_mmdet.acceleration.pyramid import InPlaceFPN
from ffs_mmdet.acceleration.static_step import StaticStepDetector
from ffs_mmdet.acceleration.whole_batch import WholeBatchRPNHead
from ffs_mmdet.models.box_selection import select_batch_boxes
from ffs_mmdet.models.feature_heads import StandardFeatureRoIHead
from ffs_mmdet.models.subclasses import inherits_methods
from ffs_mmdet.utils.device import to_device_async

type NamedTensors = dict[str, Tensor]

_PREDICTION_METHODS = ("predict", "predict_bbox", "pool", "classify")


class GraphedDetector(StaticStepDetector):
    # Set this only if the optimizer minimizes the plain sum of the losses, as `train_step` does.
    captures_training = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.training_graphs, self.prediction_graphs = GraphCache(), GraphCache()

    def get_speedups(self) -> dict[str, bool]:
        return {**super().get_speedups(), "cuda_graphs": self._is_capturable}

    def train(self, mode: bool = True) -> Self:
        if mode:
            # Fused optimizers change weights without incrementing their version counter.
            self.prediction_graphs.clear()
        return super().train(mode)

    def compute_static_losses(
        self, images: Tensor, targets: PaddedTargets, noise: Tensor | None
    ) -> NamedTensors:
        if not (self.captures_training and self.training and self._accepts_input(images)):
            return super().compute_static_losses(images, targets, noise)
        losses, gradients = self.training_graphs.run(
            self._compute_losses_and_gradients, (images, targets, noise), self._describe_weights()
        )
        parameters = [self._parameters_by_name[name] for name in gradients]
        # A replay does not drop the cached weights of prediction, as a forward pass does.
        torch.autograd.graph.increment_version(parameters)
        name = next(name for name in losses if "loss" in name)
        losses[name] = _AttachGradients.apply(losses[name], list(gradients.values()), *parameters)
        return losses

    def supports_static_prediction(self, images: Tensor) -> bool:
        return (
            not (self.training or torch.is_grad_enabled())
            and self._accepts_input(images)
            # Without the fused operator, exact NMS synchronizes with the device.
            and (images.is_cpu or self.triton_kernels)
            and isinstance(self.rpn_head, WholeBatchRPNHead)
            and self.rpn_head.supports_padded_proposals(self.rpn_head.test_cfg)
            and inherits_methods(type(self.roi_head), StandardFeatureRoIHead, *_PREDICTION_METHODS)
            and supports_padded_pooling(self.roi_head)
        )

    def predict_with_proposals(
        self, images: Tensor, samples: SampleList
    ) -> tuple[list[InstanceData], list[InstanceData]]:
        """Return the rescaled detections and the proposals, as a `FeatureRoIHead` leaves them."""
        metas, head = [sample.metainfo for sample in samples], self.roi_head
        image_sizes = to_device_async([meta["img_shape"][1::-1] for meta in metas], images)
        columns, deltas, counts = self.prediction_graphs.run(
            self._classify_proposals, (images, image_sizes), self._describe_weights()
        )
        rows = [(image, slice(count)) for image, count in enumerate(counts.tolist())]
        proposals = [
            InstanceData(**{name: values[index] for name, values in columns.items()})
            for index in rows
        ]
        deltas = torch.cat([deltas[index] for index in rows])
        detections = select_batch_boxes(
            head.bbox_head, proposals, deltas, metas, True, head.test_cfg
        )
        return detections, proposals

    @cached_property
    def _is_capturable(self) -> bool:
        return (
            isinstance(self.backbone, FusedResNet)
            and self.backbone.is_fusable
            and isinstance(getattr(self, "neck", None), InPlaceFPN)
            and all(map(has_known_class, self.modules()))
        )

    def _accepts_input(self, images: Tensor) -> bool:
        """An outer autocast comes with loss scaling, which a captured backward pass would miss."""
        has_autocast = torch.is_autocast_enabled(images.device.type)
        is_plain_call = not (has_autocast or images.requires_grad or self._compiled_step)
        return is_plain_call and self._is_capturable

    @cached_property
    def _parameters_by_name(self) -> dict[str, nn.Parameter]:
        return dict(self.named_parameters())

    @cached_property
    def _tensor_tables(self) -> list[tuple[dict[str, Any], bool]]:
        """Each module's parameters and buffers, and whether a cache can hold a copy of them."""
        return [
            (table, not name.startswith("roi_head"))
            for name, module in self.named_modules()
            for table in (module._parameters, module._buffers)
            if table
        ]

    def _describe_weights(self) -> list[object]:
        """All that a graph assumes about the weights."""
        is_training = self.training
        return [
            (x.data_ptr(), is_trained, is_cached and not is_trained and x._version)
            for table, is_cached in self._tensor_tables
            for x in table.values()
            if x is not None
            for is_trained in [is_training and x.requires_grad]
        ]

    def _compute_losses_and_gradients(self, *inputs: Any) -> tuple[NamedTensors, NamedTensors]:
        # A parameter's gradient accumulator belongs to a stream outside the capture.
        aliases = {
            name: parameter.detach().requires_grad_()
            for name, parameter in self._parameters_by_name.items()
            if parameter.requires_grad
        }
        weights = {f"detector.{name}": alias for name, alias in aliases.items()}
        with torch.enable_grad():
            losses = torch.func.functional_call(_StaticLosses(self), weights, inputs)
            total, _ = self.parse_losses(losses)
        gradients = torch.autograd.grad(total, list(aliases.values()), allow_unused=True)
        return (
            {name: value.detach() for name, value in losses.items()},
            {name: x for name, x in zip(aliases, gradients, strict=True) if x is not None},
        )

    def _classify_proposals(
        self, images: Tensor, image_sizes: Tensor
    ) -> tuple[NamedTensors, Tensor, Tensor]:
        """Return the padded proposals' columns and deltas (B, P, ...), and each image's count."""
        x, head = self.extract_feat(images), self.roi_head
        boxes, objectness, mask = self.rpn_head.propose_padded(
            x, image_sizes, self.rpn_head.test_cfg, max_iterations=None
        )
        outputs = head.classify(pool_boxes(head.bbox_roi_extractor, x, boxes, self.triton_kernels))
        features, logits, deltas = (rows.unflatten(0, mask.shape) for rows in outputs)
        columns = {"bboxes": boxes, "scores": objectness.sigmoid()}
        return {**columns, "features": features, "logits": logits}, deltas, mask.sum(dim=1)


class _StaticLosses(nn.Module):
    """`functional_call` can call only a module's `forward`."""

    def __init__(self, detector: StaticStepDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, *inputs: Any) -> NamedTensors:
        return StaticStepDetector.compute_static_losses(self.detector, *inputs)


class _AttachGradients(torch.autograd.Function):
    """Gives a value precomputed gradients, so that accumulation and DDP work as usual."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *_parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # The logged losses keep `ctx` alive during the next step.
        return None, None, *torch._foreach_mul(vars(ctx).pop("gradients"), grad)
