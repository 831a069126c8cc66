"""A stock config becomes FFS by changing its `roi_head` alone."""

import copy

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.hub import get_config
from mmengine.logging import MessageHub
from mmengine.registry import init_default_scope
from PIL import Image

from benchmarks.profile import ROOT
from benchmarks.regression import load_demo_config
from ffs_mmdet import api
from ffs_mmdet.acceleration.building import build_detector
from ffs_mmdet.backends.mmdetection.backend import MMDetectionBackend
from ffs_mmdet.utils.errors import InputError
from tests.training import build_test_runner, compute_losses, make_demo_config, train_model


@pytest.mark.parametrize("name", ["faster_rcnn/faster-rcnn", "mask_rcnn/mask-rcnn"])
def test_same_detector_with_two_more_losses(name):
    init_default_scope("mmdet")
    config = get_config(f"mmdet::{name}_r50_fpn_1x_coco.py").model
    config.backbone.update(depth=18, init_cfg=None)
    config.neck.in_channels = [64, 128, 256, 512]
    config.train_cfg.rcnn.sampler.num = config.test_cfg.rpn.max_per_img = 16
    config.test_cfg.rcnn.update(score_thr=0.0, max_per_img=5)
    stock = MODELS.build(copy.deepcopy(config))
    synthesizer = {"type": "FlowSynthesizer", "flow": {"width": 8}}
    config.roi_head.update(type="OutlierAwareRoIHead", synthesizer=synthesizer, start_iter=0)
    outlier_aware = MODELS.build(copy.deepcopy(config))
    outlier_aware.load_state_dict(stock.state_dict(), strict=False)
    batch = demo_mm_inputs(2, [[3, 64, 96]] * 2, num_items=[2, 1], with_mask="mask" in name)
    MessageHub.get_current_instance().update_info("iter", 0)

    def compute_seeded_losses(model):
        torch.manual_seed(0)
        return compute_losses(model.train(), batch)

    expected, actual = compute_seeded_losses(stock), compute_seeded_losses(outlier_aware)
    torch.testing.assert_close({key: actual[key] for key in expected}, expected)
    assert {"loss_nll", "loss_outlier"} <= set(actual)

    with torch.no_grad():
        stock_boxes, boxes = (
            model.eval().test_step(copy.deepcopy(batch))[0].pred_instances
            for model in (stock, outlier_aware)
        )
    for key in stock_boxes.keys():  # noqa: SIM118
        torch.testing.assert_close(boxes.get(key), stock_boxes.get(key))
    torch.testing.assert_close(
        boxes.logits.softmax(1)[range(len(boxes)), boxes.labels], boxes.scores
    )

    accelerated = build_detector(config)
    total = accelerated.parse_losses(compute_seeded_losses(accelerated))[0]
    total.backward()
    assert total.isfinite()


def load_with_snippet(name):
    config = get_config(f"mmdet::{name}_r50_fpn_1x_coco.py")
    synthesizer = {"type": "FlowSynthesizer", "flow": {"width": 8}}
    head = {"type": "OutlierAwareRoIHead", "synthesizer": synthesizer, "start_iter": 0}
    config.merge_from_dict({"model": {"roi_head": head}})
    return config


def test_a_cascade_trains_calibrates_and_predicts(tmp_path):
    config, cascade = load_demo_config("ffs"), load_with_snippet("cascade_rcnn/cascade-rcnn").model
    head = cascade.roi_head
    head.bbox_roi_extractor = config.model.roi_head.bbox_roi_extractor
    for box_head, stage in zip(head.bbox_head, cascade.train_cfg.rcnn, strict=True):
        box_head.update(in_channels=32, fc_out_channels=64, num_classes=3)
        stage.sampler.num = 24
    config.model.update(type=cascade.type)
    config.model.roi_head, config.model.train_cfg.rcnn = head, cascade.train_cfg.rcnn
    config.train_cfg.max_iters = 3
    model = train_model(config, tmp_path)
    assert model.directory.training["final"]["s2.loss_outlier"] > 0
    assert api.calibrate(tmp_path, "@scenes:val", score="energy").boxes > 0

    detector, scene = model.build_detector(), ROOT / "tests/fixtures/v1/scene.png"
    pixels = np.array(Image.open(scene).convert("RGB"))
    (boxes,) = MMDetectionBackend(model.directory).predict_boxes([pixels])
    classifier = detector.roi_head.bbox_head[-1].fc_cls.cpu()
    expected = classifier(torch.from_numpy(boxes.columns["features"]))
    torch.testing.assert_close(torch.from_numpy(boxes.columns["logits"]), expected)
    assert api.Detector(tmp_path)(scene)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("retinanet/retinanet", "'RetinaNet' has no RoI box head"),
        ("htc/htc-without-semantic", "does not accept interleaved, mask_info_flow"),
    ],
)
def test_an_unsupported_detector_is_refused_in_one_line(name, cause, tmp_path):
    config = load_with_snippet(name)
    config.model.backbone.depth = 18
    with pytest.raises(InputError, match=cause) as raised:
        build_test_runner(config, tmp_path)
    assert "\n" not in str(raised.value)


def test_an_ffs_recipe_is_refused_for_vos(tmp_path):
    with pytest.raises(InputError, match="sets squash, which GaussianSynthesizer does not accept"):
        build_test_runner(
            make_demo_config("vos", **{"model.roi_head.recipe": "original"}), tmp_path
        )
