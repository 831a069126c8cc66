import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.config import Config
from mmengine.hub import get_config

from ffs_mmdet import api
from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import read_model

SCENE = ensure_generated("scenes") / "val/0000.png"


def test_mmdetection_inferencers_open_a_model_directory(stored_model, detector):
    files = (str(stored_model / "config.py"), str(stored_model / "weights.pth"))
    expected_scores = [box.score for box in detector(SCENE)]
    instances = inference_detector(init_detector(*files, device="cpu"), str(SCENE)).pred_instances
    (inferred,) = DetInferencer(*files, "cpu", show_progress=False)(str(SCENE))["predictions"]
    for scores in (instances.scores.tolist(), inferred["scores"]):
        assert scores[: len(expected_scores)] == pytest.approx(expected_scores, abs=0.02)


def write_stock_checkpoint(name, path):
    config = get_config(f"mmdet::{name}.py")
    config.model.backbone.update(depth=18, init_cfg=None)
    config.model.neck.in_channels = [64, 128, 256, 512]
    config.model.test_cfg.rcnn.score_thr = 0.0
    config.model.test_cfg.rpn.max_per_img = 10
    config.test_dataloader.dataset.pipeline[1].scale = (96, 96)
    config.speedups = False
    torch.manual_seed(0)
    stock = init_detector(config, device="cpu")
    meta = {"cfg": Config(config.to_dict()).pretty_text, "dataset_meta": stock.dataset_meta}
    torch.save({"meta": meta, "state_dict": stock.state_dict()}, path)
    return stock


@pytest.mark.parametrize(
    "name", ["mask_rcnn/mask-rcnn_r50_fpn_1x_coco", "cascade_rcnn/cascade-rcnn_r50_fpn_1x_coco"]
)
def test_a_stock_checkpoint_keeps_its_boxes_and_gains_logits(name, tmp_path):
    expected = inference_detector(write_stock_checkpoint(name, tmp_path / "a.pth"), str(SCENE))
    api.import_checkpoint(tmp_path / "a.pth", tmp_path / "model")
    model = read_model(tmp_path / "model")
    (predictions,) = Predictor(model).backend.predict_boxes([read_rgb(SCENE)])
    actual = predictions[~predictions.proposal]
    assert model.classes[:2] == ("person", "bicycle")
    assert actual.box == pytest.approx(expected.pred_instances.bboxes.numpy(), abs=1e-3)
    confidences = torch.tensor(actual.columns["logits"]).softmax(1)[np.arange(100), actual.label]
    assert confidences.numpy() == pytest.approx(expected.pred_instances.scores.numpy(), abs=1e-6)


def test_checkpoint_without_a_config_is_refused(stored_model, tmp_path):
    with pytest.raises(api.InputError, match="--config"):
        api.import_checkpoint(stored_model / "weights.pth", tmp_path / "model")
