"""`build_detector` selects subclasses without changing configs, weights or random numbers."""

import copy

import pytest
import torch
from mmdet.models.roi_heads import Shared2FCBBoxHead, StandardRoIHead
from mmdet.registry import MODELS

from ffs_mmdet.acceleration import building
from ffs_mmdet.acceleration.building import build_detector, get_acceleration
from ffs_mmdet.backends.mmdetection.building import build_for_inference
from ffs_mmdet.engine.prediction import predict_batch
from tests.acceleration.detectors import (
    assert_close,
    build_accelerated,
    build_reference,
    make_irregular_batch,
    make_narrow_config,
)
from tests.training import assert_same_weights, compute_losses


@MODELS.register_module()
class ScaledBoxHead(Shared2FCBBoxHead):
    def forward(self, x):
        return super().forward(2 * x)


@MODELS.register_module()
class CustomRoIHead(StandardRoIHead):
    pass


@pytest.mark.parametrize("cuda_branches", [False, True])
def test_construction_matches_the_stock_build(cuda_branches, monkeypatch):
    monkeypatch.setattr(building, "has_fast_bf16", lambda device: True)
    config = make_narrow_config("r50")
    original = copy.deepcopy(config)
    torch.manual_seed(0)
    accelerated = build_detector(config, True, "cpu", cuda_branches)
    rng_state = torch.get_rng_state()
    assert config == original
    torch.manual_seed(0)
    stock = MODELS.build(config)
    assert torch.equal(rng_state, torch.get_rng_state())
    assert list(accelerated.state_dict()) == list(stock.state_dict())
    assert_same_weights(stock.state_dict(), accelerated.state_dict())


def test_unsupported_settings_use_the_parent_class():
    config, batch = make_narrow_config("r50"), make_irregular_batch()
    config.backbone.avg_down, config.neck.add_extra_convs = True, "on_output"
    config.rpn_head.num_convs = 2
    reference = build_reference(config)
    accelerated = build_accelerated(config, reference, {"mixed_precision": False})
    unsupported = {"in_place_pyramid", "sparse_rpn", "fast_proposals"}
    assert not unsupported & set(get_acceleration(accelerated).speedups)
    losses = []
    for model in (accelerated, reference):
        torch.manual_seed(0)
        losses.append(model.parse_losses(compute_losses(model.train(), batch))[0])
    assert_close(*losses)


@pytest.mark.parametrize("roi_head", ["OutlierAwareRoIHead", "StandardRoIHead", "CustomRoIHead"])
@pytest.mark.parametrize("box_head", ["Shared2FCBBoxHead", "ScaledBoxHead"])
def test_predicted_features_are_the_classifier_input(roi_head, box_head, tmp_path):
    config = make_narrow_config("r50")
    config.roi_head.pop("start_iter")
    config.roi_head.type, config.roi_head.bbox_head.type = roi_head, box_head
    detector = build_for_inference(
        config.to_dict(), tmp_path, speedups=False, cuda_branches=False, with_method=False
    )
    detector.load_state_dict(build_reference(config).state_dict())
    with torch.no_grad():
        sample = predict_batch(detector.eval(), make_irregular_batch())[0]
        for boxes in (sample.pred_instances, sample.proposals):
            assert len(boxes)
            assert_close(boxes.logits, detector.roi_head.bbox_head.fc_cls(boxes.features))
