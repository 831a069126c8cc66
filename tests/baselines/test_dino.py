import math

import pytest
import torch
from mmdet.models.dense_heads import DINOHead

from benchmarks.monitor.grad_cam import compute_class_activation
from benchmarks.regression import load_demo_config
from ffs_baselines.dino.tandem import (
    compute_aiding_loss,
    compute_diversity_loss,
    compute_quelling_loss,
)
from ffs_mmdet import api
from ffs_mmdet.api.config_training import train_from_config
from tests.training import build_model_and_batch, compute_losses

# Three queries, of which the first is matched. Their mean differences are 0.2, 0.1 and 0.
ALPHA = torch.tensor([[0.5, 0.1], [0.3, 0.3], [0.9, 0.2]])
BETA = torch.tensor([[0.2, 0.2], [0.1, 0.3], [0.9, 0.2]])
MATCHED = torch.tensor([1.0, 0, 0])


def test_aiding_loss_is_mean_difference_on_matched_queries():
    assert compute_aiding_loss(ALPHA, BETA, MATCHED).item() == pytest.approx(0.2)
    assert compute_aiding_loss(ALPHA, BETA, 0 * MATCHED) == 0


def test_quelling_loss_covers_unmatched_queries():
    assert compute_quelling_loss(ALPHA, BETA, MATCHED, 0.1).item() == pytest.approx(
        (1 / math.e + 1) / 2
    )
    assert compute_quelling_loss(ALPHA, BETA, torch.ones(3), 0.1) == 0


def test_diversity_loss_is_mean_cosine_similarity():
    alpha, beta = torch.tensor([[[3.0, 4], [1, 0], [1, 1]], [[4, 3], [0, 2], [-2, -2]]])
    assert compute_diversity_loss(alpha, beta).item() == pytest.approx(
        (24 / 25 + 0 - 1) / 3, abs=1e-6
    )


def test_total_loss_matches_mmdetection(tmp_path):
    model, batch = build_model_and_batch(load_demo_config("dino"), tmp_path, 0)
    totals = []
    for loss in (model.bbox_head.loss, DINOHead.loss.__get__(model.bbox_head)):
        model.bbox_head.loss = loss
        torch.manual_seed(0)
        totals.append(model.parse_losses(compute_losses(model, batch))[0].item())
    assert totals[0] == pytest.approx(totals[1], rel=1e-4)


def test_logits_are_the_mean_of_two_distinct_heads(tmp_path):
    model, batch = build_model_and_batch(load_demo_config("dbea_dino"), tmp_path, 0)
    tandem = model.bbox_head.classifier
    assert not torch.equal(tandem.alpha.weight, tandem.beta.weight)
    with torch.no_grad():
        detections = model.eval().test_step(batch)[0].pred_instances
        assert torch.allclose(
            detections.logits, tandem.forward_both(detections.features).mean(dim=0), atol=1e-5
        )


@pytest.mark.slow
def test_the_demo_detects_and_its_heads_disagree_more_on_unknown_shapes(tmp_path):
    config = load_demo_config("dbea_dino")
    config.update(work_dir=str(tmp_path), experiment_name=tmp_path.name, log_level="ERROR")
    train_from_config(config)
    result = api.evaluate(tmp_path, "@scenes", "@unknown-shapes")
    assert (result["score"], api.Detector(tmp_path).calibration.score) == ("disagreement",) * 2
    assert result["ap50"] >= 50
    assert result["outliers"]["unknown-shapes"]["intervals"]["auroc"][0] > 50


def test_grad_cam_weights_maps_by_mean_gradient():
    maps = torch.tensor([[[[1.0, 0]], [[0, 4]]]], requires_grad=True)
    heatmap = compute_class_activation(maps, (2 * maps[0, 0] - maps[0, 1]).sum())
    assert heatmap.tolist() == [[0.5, -1]]
