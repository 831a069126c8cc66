"""Postprocessing of a whole batch, against MMDetection's of each image."""

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from ffs_mmdet.models.box_selection import select_batch_boxes


@pytest.mark.parametrize("nms_options", [{}, {"class_agnostic": True}, {"max_num": 4}])
@pytest.mark.parametrize("max_per_img", [7, -1])
@pytest.mark.parametrize("roi_counts", [[0], [0, 0], [40, 0, 3, 200, 0]])
def test_batch_matches_mmdetection(roi_counts, max_per_img, nms_options):
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        head = MODELS.build(dict(type="BBoxHead", num_classes=5, in_channels=1))
    nms = dict(type="nms", iou_threshold=0.5, **nms_options)
    config = ConfigDict(score_thr=0.1, max_per_img=max_per_img, nms=nms)
    metas = [
        {"img_shape": (100 + 7 * index, 120 - 5 * index), "scale_factor": (1 + index, 0.5)}
        for index in range(len(roi_counts))
    ]
    proposals = []
    for count in roi_counts:
        corners = 80 * torch.rand(count, 2)
        boxes = torch.cat([corners, corners + 30 + 30 * torch.rand(count, 2)], dim=1)
        proposals.append(InstanceData(bboxes=boxes, logits=torch.randn(count, 6)))
    deltas = torch.randn(sum(roi_counts), 20)

    batch = select_batch_boxes(head, proposals, deltas, metas, True, config)
    images = zip(batch, proposals, deltas.split(roi_counts), metas, strict=True)
    for actual, rois, image_deltas, meta in images:
        indexed_boxes = torch.nn.functional.pad(rois.bboxes, (1, 0))
        expected = head._predict_by_feat_single(
            indexed_boxes, rois.logits, image_deltas, meta, True, config
        )
        assert actual.labels.tolist() == expected.labels.tolist()
        torch.testing.assert_close(actual.bboxes, expected.bboxes)
        torch.testing.assert_close(actual.scores, expected.scores)
        assert torch.equal(actual.logits, rois.logits[actual.rois])
        probabilities = actual.logits.softmax(1)[torch.arange(len(actual)), actual.labels]
        torch.testing.assert_close(actual.scores, probabilities)
