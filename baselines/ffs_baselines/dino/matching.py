"""The assignment of queries to ground-truth objects."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.models.task_modules.assigners.match_cost import BaseMatchCost
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ffs_mmdet.utils.device import to_device_async


class BatchTargets(NamedTuple):
    """A batch's ground truth, concatenated in image order."""

    boxes: Tensor
    labels: Tensor
    rows: list[range]  # the row indices of each image


class Matches(NamedTuple):
    query: tuple[Tensor, ...]  # layer, image and query indices
    target: Tensor  # row indices into `BatchTargets`


def collect_targets(samples: SampleList) -> BatchTargets:
    instances = [sample.gt_instances for sample in samples]
    image_sizes = [sample.img_shape[1::-1] * 2 for sample in samples]
    scales = to_device_async(image_sizes, instances[0].bboxes)
    boxes = torch.cat(
        [image.bboxes / scale for image, scale in zip(instances, scales, strict=True)]
    )
    labels = torch.cat([image.labels for image in instances])
    boundaries = itertools.accumulate(map(len, instances), initial=0)
    rows = list(itertools.starmap(range, itertools.pairwise(boundaries)))
    return BatchTargets(bbox_xyxy_to_cxcywh(boxes), labels, rows)


def match_queries(
    match_costs: Sequence[BaseMatchCost], logits: Tensor, boxes: Tensor, targets: BatchTargets
) -> Matches:
    """Run Hungarian matching per layer and image, with one device-to-host copy."""
    predictions = InstanceData(
        scores=logits.detach().flatten(0, 2),
        bboxes=bbox_cxcywh_to_xyxy(boxes.detach()).flatten(0, 2),
    )
    ground_truth = InstanceData(bboxes=bbox_cxcywh_to_xyxy(targets.boxes), labels=targets.labels)
    costs = torch.stack(
        [cost(predictions, ground_truth, {"img_shape": (1, 1)}) for cost in match_costs]
    )
    # SciPy rejects NaN costs. The loss is then non-finite too, which raises `DivergedError`.
    cost_matrices = costs.sum(dim=0).nan_to_num().unflatten(0, logits.shape[:3]).cpu().numpy()
    index_tuples: list[tuple[int, ...]] = []
    for layer, layer_costs in enumerate(cost_matrices):
        for image, rows in enumerate(targets.rows):
            queries, columns = linear_sum_assignment(layer_costs[image][:, rows])
            for query, column in zip(queries, columns, strict=True):
                index_tuples.append((layer, image, query, rows[column]))
    return _create_matches(index_tuples, logits)


def match_denoising_queries(
    targets: BatchTargets, layer_count: int, group_count: int, query_count: int
) -> Matches:
    """Each denoising group starts with one positive query per object, in row order."""
    index_tuples = [
        (layer, image, group * (query_count // group_count) + offset, row)
        for layer, group in itertools.product(range(layer_count), range(group_count))
        for image, rows in enumerate(targets.rows)
        for offset, row in enumerate(rows)
    ]
    return _create_matches(index_tuples, targets.boxes)


def _create_matches(index_tuples: Sequence[tuple[int, ...]], like: Tensor) -> Matches:
    *query, target = to_device_async(index_tuples, like).long().view(-1, 4).unbind(dim=1)
    return Matches(tuple(query), target)
