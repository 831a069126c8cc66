"""A substitute for mmcv's compiled extension, so that it need not be built.

`import ffs_mmdet` runs this module, so torch is imported inside functions, for start-up time.
"""

import pkgutil
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from torch import Tensor

_EXTENSION_NAME = "mmcv._ext"
_AVERAGE_POOL_MODE = 1


def install_extension_substitute() -> None:
    """Dispatch mmcv's ops to torchvision and PyTorch, unless the compiled extension exists."""
    # MMEngine looks for the extension through this function, which Python has removed.
    vars(pkgutil).setdefault("find_loader", lambda name: getattr(find_spec(name), "loader", None))
    mmcv = find_spec("mmcv")
    if mmcv is None or PathFinder.find_spec(_EXTENSION_NAME, mmcv.submodule_search_locations):
        return
    module = module_from_spec(ModuleSpec(_EXTENSION_NAME, loader=None))
    vars(module).update(
        nms=_nms,
        roi_align_forward=_roi_align_forward,
        roi_align_backward=_roi_align_backward,
        ms_deform_attn_forward=_deformable_attention_forward,
        ms_deform_attn_backward=_deformable_attention_backward,
        sigmoid_focal_loss_forward=_focal_loss_forward,
        sigmoid_focal_loss_backward=_focal_loss_backward,
        __getattr__=_create_missing_op,
    )
    sys.modules.setdefault(_EXTENSION_NAME, module)


def _load_torchvision_ops() -> ModuleType:
    import torch
    import torchvision  # noqa: F401

    return torch.ops.torchvision


def _nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return _load_torchvision_ops().nms(boxes, scores, iou_threshold)


def _roi_align_forward(
    features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: float
) -> None:
    if options["pool_mode"] != _AVERAGE_POOL_MODE:
        _create_missing_op("roi_align with max pooling")()
    pooled = _load_torchvision_ops().roi_align(
        features,
        rois,
        options["spatial_scale"],
        *output.shape[2:],
        options["sampling_ratio"],
        options["aligned"],
    )
    output.copy_(pooled)


def _roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    _argmax_y: Tensor,
    _argmax_x: Tensor,
    grad_input: Tensor,
    **options: float,
) -> None:
    input_gradient = _load_torchvision_ops()._roi_align_backward(
        grad_output,
        rois,
        options["spatial_scale"],
        *grad_output.shape[2:],
        *grad_input.shape,
        options["sampling_ratio"],
        options["aligned"],
    )
    grad_input.copy_(input_gradient)


def _deformable_attention_forward(
    value: Tensor, shapes: Tensor, _starts: object, *locations_and_weights: Tensor, **_: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes.tolist(), *locations_and_weights)


def _deformable_attention_backward(
    value: Tensor, shapes: Tensor, starts: object, *tensors: Tensor, **_: int
) -> None:
    import torch

    sampling_locations, weights, grad_output, *grad_inputs = tensors
    inputs = [tensor.detach().requires_grad_() for tensor in (value, sampling_locations, weights)]
    with torch.enable_grad():
        output = _deformable_attention_forward(inputs[0], shapes, starts, *inputs[1:])
    gradients = torch.autograd.grad(output, inputs, grad_output)
    for grad_input, gradient in zip(grad_inputs, gradients, strict=True):
        grad_input.copy_(gradient)


def _compute_focal_losses(
    logits: Tensor, labels: Tensor, weight: Tensor, **options: float
) -> Tensor:
    import torch
    from torchvision.ops import sigmoid_focal_loss

    if weight.numel():
        _create_missing_op("sigmoid_focal_loss with class weights")()
    targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    return sigmoid_focal_loss(logits, targets.to(logits.dtype), **options)


def _focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, **options: float
) -> None:
    output.copy_(_compute_focal_losses(logits, labels, weight, **options))


def _focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_input: Tensor, **options: float
) -> None:
    import torch

    logits = logits.detach().requires_grad_()
    with torch.enable_grad():
        total = _compute_focal_losses(logits, labels, weight, **options).sum()
    grad_input.copy_(torch.autograd.grad(total, logits)[0])


def _create_missing_op(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)

    def raise_not_implemented(*_args: object, **_kwargs: object) -> NoReturn:
        raise NotImplementedError(f"{name} requires the compiled build of mmcv, not mmcv-lite")

    return raise_not_implemented
