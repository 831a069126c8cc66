"""A batch's ground truth and image sizes, as tensors for the whole batch."""

import itertools
from typing import NamedTuple

import torch
from mmdet.structures import SampleList
from torch import Tensor
from torch.nn import functional as F

from ffs_mmdet.utils.device import to_device_async


class PaddedTargets(NamedTuple):
    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G)
    mask: Tensor  # (B, G); False for padding
    image_sizes: Tensor  # (B, 2): width and height
    padded_sizes: Tensor  # (B, 2): the same, had the image been alone in its batch


def pad_targets(samples: SampleList, min_object_count: int = 1) -> PaddedTargets:
    objects = [sample.gt_instances for sample in samples]
    boxes = torch.cat([image.bboxes for image in objects])
    labels = torch.cat([image.labels for image in objects])
    max_count = max(min_object_count, *map(len, objects))
    # Row 0 is the padding, and the objects follow it.
    ends = itertools.accumulate(map(len, objects), initial=1)
    rows = [[*range(*pair)] for pair in itertools.pairwise(ends)]
    indices = to_device_async([image + [0] * (max_count - len(image)) for image in rows], boxes)
    image_sizes, padded_sizes = to_device_async(
        [[sample.metainfo[key][1::-1] for sample in samples] for key in ("img_shape", "pad_shape")],
        boxes,
    )
    boxes, labels, mask = (
        F.pad(boxes, (0, 0, 1, 0))[indices],
        F.pad(labels, (1, 0))[indices],
        indices > 0,
    )
    return PaddedTargets(boxes, labels, mask, image_sizes, padded_sizes)
