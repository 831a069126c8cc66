"""Matching of boxes to ground truth, for all images and IoU thresholds at once.

COCO libraries need a Python dictionary per box, which takes 2 GB for four million boxes, and they
do not report the image of each true positive, which the bootstrap needs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ffs_mmdet.structures.boxes import UNKNOWN_LABEL, Boxes, BoxPredictions, GroundTruth

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
COCO_MAX_BOXES = 100  # per image and class
NO_MATCH = -1
_PAIR_BATCH_SIZE = 1_000_000


class CocoMatches(NamedTuple):
    evaluated: np.ndarray  # (boxes,): within the limit on the boxes of its image and class
    true_positive: np.ndarray  # (thresholds, boxes)
    ignored: np.ndarray  # (thresholds, boxes): matched to a crowd region


class _Pairs(NamedTuple):
    """Boxes and ground-truth objects of one group whose IoU is at least 0.5."""

    box_index: np.ndarray
    object_index: np.ndarray
    iou: np.ndarray

    def select(self, mask: np.ndarray) -> _Pairs:
        return _Pairs(self.box_index[mask], self.object_index[mask], self.iou[mask])


def match_like_coco(boxes: BoxPredictions, ground_truth: GroundTruth) -> CocoMatches:
    """Match greedily by descending confidence, within each image and class."""
    box_groups, object_groups = _group_by_image_and_label(boxes, ground_truth)
    order = np.lexsort((-boxes.confidence, box_groups))
    evaluated = np.zeros(len(boxes), bool)
    max_objects = np.bincount(ground_truth.image_index).max(initial=0)
    # COCO's limit would cap the recall of denser datasets.
    max_boxes = COCO_MAX_BOXES if max_objects <= COCO_MAX_BOXES else 2 * max_objects
    evaluated[order] = _rank_within_groups(box_groups[order]) < max_boxes
    order = order[evaluated[order]]
    position, object_index, iou = _find_pairs(
        boxes.box[order], box_groups[order], ground_truth, object_groups
    )
    crowd = ground_truth.crowd[object_index]

    # Round r matches the r-th paired box of every group, so no two compete for an object.
    paired_positions, pair_to_box = np.unique(position, return_inverse=True)
    round_index = _rank_within_groups(box_groups[order[paired_positions]])[pair_to_box]
    # Each box's pairs ascend in preference: crowd regions first, then by IoU.
    ranking = np.lexsort((object_index, iou, ~crowd, position, round_index))
    round_starts = np.flatnonzero(np.diff(round_index[ranking])) + 1

    true_positive, ignored = np.zeros((2, len(IOU_THRESHOLDS), len(boxes)), bool)
    object_matched = np.zeros((len(IOU_THRESHOLDS), len(ground_truth)), bool)
    for pairs in filter(len, np.split(ranking, round_starts)):
        above_threshold = iou[pairs] >= IOU_THRESHOLDS[:, None]
        available = above_threshold & ~object_matched[:, object_index[pairs]]
        box_starts = np.flatnonzero(np.diff(position[pairs], prepend=-1))
        candidates = np.where(available, np.arange(len(pairs)), NO_MATCH)
        best = np.maximum.reduceat(candidates, box_starts, axis=1)
        threshold_index, _ = np.nonzero(best != NO_MATCH)
        matched_pairs = pairs[best[best != NO_MATCH]]
        box_index, is_crowd = order[position[matched_pairs]], crowd[matched_pairs]
        object_matched[threshold_index, object_index[matched_pairs]] = ~is_crowd
        true_positive[threshold_index, box_index] = ~is_crowd
        ignored[threshold_index, box_index] = is_crowd
    return CocoMatches(evaluated, true_positive, ignored)


def match_boxes(boxes: Boxes, ground_truth: GroundTruth) -> np.ndarray:
    """Return for each box the index of its best object with the same label, or NO_MATCH.

    As in VOC, the IoU must exceed 0.5. A crowd region is matched only if no other object is.
    """
    box_groups, object_groups = _group_by_image_and_label(boxes, ground_truth)
    pairs = _find_pairs(boxes.box, box_groups, ground_truth, object_groups)
    return _select_best_pairs(pairs.select(pairs.iou > IOU_THRESHOLDS[0]), len(boxes), ground_truth)


def match_ignoring_labels(boxes: Boxes, ground_truth: GroundTruth) -> np.ndarray:
    """Return for each box the index of its best object at an IoU of 0.5 or more, or NO_MATCH."""
    pairs = _find_pairs(boxes.box, boxes.image_index, ground_truth, ground_truth.image_index)
    return _select_best_pairs(pairs, len(boxes), ground_truth)


def find_boxes_on_unknown_objects(boxes: Boxes, ground_truth: GroundTruth) -> np.ndarray:
    matches = match_ignoring_labels(boxes, ground_truth)
    return gather_matched(ground_truth.label == UNKNOWN_LABEL, matches)


def gather_matched(object_mask: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """Return `object_mask` at each box's matched object, and False for NO_MATCH."""
    return np.append(object_mask, False)[matches]


def select_best_per_object(matches: np.ndarray, confidence: np.ndarray) -> np.ndarray:
    """Mask the most confident box of each matched object. Ties go to the first box."""
    order = np.lexsort((-confidence, matches))
    is_best = np.zeros(len(matches), bool)
    is_best[order] = _rank_within_groups(matches[order]) == 0
    return is_best & (matches != NO_MATCH)


def compute_iou(
    boxes: np.ndarray, objects: np.ndarray, crowd: np.ndarray | bool = False
) -> np.ndarray:
    """Compute the IoU row by row. For a crowd, the denominator is the area of the box alone."""
    first, second = boxes.T.astype(np.float64), objects.T.astype(np.float64)
    sides = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
    intersection = sides.clip(min=0).prod(axis=0)
    box_area = (first[2:] - first[:2]).prod(axis=0)
    object_area = (second[2:] - second[:2]).prod(axis=0)
    union = np.where(crowd, box_area, box_area + object_area - intersection)
    return np.divide(intersection, union, out=np.zeros_like(union), where=union > 0)


def _group_by_image_and_label(boxes: Boxes, ground_truth: Boxes) -> list[np.ndarray]:
    """Number each (image, label) combination. UNKNOWN_LABEL counts as a label of its own."""
    records = (boxes, ground_truth)
    label_count = int(max(record.label.max(initial=0) for record in records)) + 1 - UNKNOWN_LABEL
    return [
        record.image_index.astype(np.int64) * label_count + record.label - UNKNOWN_LABEL
        for record in records
    ]


def _select_best_pairs(pairs: _Pairs, box_count: int, ground_truth: GroundTruth) -> np.ndarray:
    ranking = np.lexsort((-pairs.iou, ground_truth.crowd[pairs.object_index], pairs.box_index))
    best = ranking[_rank_within_groups(pairs.box_index[ranking]) == 0]
    matches = np.full(box_count, NO_MATCH)
    matches[pairs.box_index[best]] = pairs.object_index[best]
    return matches


def _rank_within_groups(sorted_groups: np.ndarray) -> np.ndarray:
    positions = np.arange(len(sorted_groups))
    is_first = np.diff(sorted_groups, prepend=-1) != 0
    return positions - np.maximum.accumulate(positions * is_first)


def _find_pairs(
    corners: np.ndarray,
    box_groups: np.ndarray,
    ground_truth: GroundTruth,
    object_groups: np.ndarray,
) -> _Pairs:
    object_order = np.argsort(object_groups, kind="stable")
    sorted_groups = object_groups[object_order]
    first_object = np.searchsorted(sorted_groups, box_groups, "left")
    object_counts = np.searchsorted(sorted_groups, box_groups, "right") - first_object
    batches = []
    for batch in _batch_boxes(object_counts):
        box_index = batch.repeat(object_counts[batch])
        object_index = object_order[first_object[box_index] + _rank_within_groups(box_index)]
        objects, crowd = ground_truth.box[object_index], ground_truth.crowd[object_index]
        iou = compute_iou(corners[box_index], objects, crowd)
        batches.append(_Pairs(box_index, object_index, iou).select(iou >= IOU_THRESHOLDS[0]))
    return _Pairs(*(np.concatenate(column) for column in zip(*batches, strict=True)))


def _batch_boxes(object_counts: np.ndarray) -> Iterator[np.ndarray]:
    """Yield indices of boxes, in batches of about _PAIR_BATCH_SIZE pairs."""
    box_index = np.flatnonzero(object_counts)
    batch_index = object_counts[box_index].cumsum() // _PAIR_BATCH_SIZE
    yield from np.split(box_index, np.flatnonzero(np.diff(batch_index)) + 1)
