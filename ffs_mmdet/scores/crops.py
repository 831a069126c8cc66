"""The square crop under each box: with Pillow on a CPU, and as two matrix products on a GPU."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ffs_mmdet.structures.datasets import ImageSize

# Stored verifiers were fitted on such crops, so a change to these is a change of format.
CROP_SIZE, CONTEXT_SCALE, _MIN_WINDOW_SIZE = 168, 1.2, 2.0
# This bounds the intermediate of `crop_on_device`, which has the image's whole width.
_MAX_WINDOW_COUNT = 32

type Window = tuple[float, float, float, float]


def compute_crop_window(box: np.ndarray, size: ImageSize) -> Window:
    """Add context to the box, and widen its short side so that resizing distorts it less."""
    extent = np.maximum(CONTEXT_SCALE * (box[2:] - box[:2]), _MIN_WINDOW_SIZE)
    extent = np.maximum(extent, np.sqrt(extent.prod()))
    center = np.clip((box[:2] + box[2:]) / 2, 0, size)
    left, top = np.maximum(center - extent / 2, 0).tolist()
    right, bottom = np.minimum(center + extent / 2, size).tolist()
    return left, top, right, bottom


def crop_with_pillow(pixels: np.ndarray, boxes: np.ndarray) -> Iterator[Tensor]:
    """Yield the bicubic crop of each box, (CROP_SIZE, CROP_SIZE, 3)."""
    image = Image.fromarray(pixels)
    for window in _list_windows(pixels, boxes):
        crop = image.resize((CROP_SIZE, CROP_SIZE), Image.Resampling.BICUBIC, window, 3.0)
        yield torch.from_numpy(np.array(crop))


def crop_on_device(pixels: np.ndarray, boxes: np.ndarray, device: torch.device) -> Iterator[Tensor]:
    """`crop_with_pillow` without its rounding, and without a host-device synchronization."""
    if len(boxes) == 0:
        return
    height, width = pixels.shape[:2]
    image = torch.tensor(pixels).to(device, non_blocking=True).float().flatten(1)
    all_windows = torch.tensor(_list_windows(pixels, boxes)).to(device, non_blocking=True)
    for windows in all_windows.split(_MAX_WINDOW_COUNT):
        rows = _compute_bicubic_weights(windows[:, 1], windows[:, 3], height)
        columns = _compute_bicubic_weights(windows[:, 0], windows[:, 2], width)
        strips = (rows @ image).unflatten(2, (width, 3))
        yield from torch.einsum("nxw,nywc->nyxc", columns, strips).clamp(0, 255)


def _list_windows(pixels: np.ndarray, boxes: np.ndarray) -> list[Window]:
    height, width = pixels.shape[:2]
    return [compute_crop_window(box, (width, height)) for box in boxes.astype(float)]


def _compute_bicubic_weights(starts: Tensor, ends: Tensor, pixel_count: int) -> Tensor:
    """Return (N, CROP_SIZE, pixel_count): Keys' kernel with a = -0.5, widened to antialias."""
    steps = ((ends - starts) / CROP_SIZE)[:, None, None]
    output_centers = torch.arange(CROP_SIZE, device=starts.device)[:, None] + 0.5
    input_centers = torch.arange(pixel_count, device=starts.device) + 0.5
    offsets = starts[:, None, None] + steps * output_centers - input_centers
    distances = (offsets.abs() / steps.clamp(min=1)).clamp(max=2)
    weights = torch.where(
        distances < 1,
        (1.5 * distances - 2.5) * distances**2 + 1,
        -0.5 * (distances - 1) * (distances - 2) ** 2,
    )
    return weights / weights.sum(dim=2, keepdim=True)
