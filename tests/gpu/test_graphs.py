"""Replayed steps and predictions equal ordinary ones. A CPU runs all but the capture itself."""

import copy

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.registry import init_default_scope

from ffs_mmdet.acceleration.constants import cache_constant
from ffs_mmdet.acceleration.cuda_graphs import GraphCache
from ffs_mmdet.engine.prediction import predict_batch
from tests.acceleration.detectors import (
    assert_close,
    build_accelerated,
    build_reference,
    make_irregular_batch,
    make_narrow_config,
    make_random_batch,
)
from tests.gpu.test_steps import compute_step
from tests.training import DEVICE, build_test_runner, make_demo_config, requires_gpu

ON_GPU = DEVICE == "cuda"


@pytest.fixture(autouse=True)
def select_scope():
    init_default_scope("mmdet")


def build_with_and_without_graphs(config):
    reference = build_reference(config, DEVICE)
    speedups = {"mixed_precision": False, "triton_kernels": True}
    return [
        build_accelerated(config, reference, {**speedups, "cuda_graphs": on}, True)
        for on in (True, False)
    ]


@torch.no_grad()
def scale_weights(models, *names):
    for model in models:
        for name in names:
            model.get_parameter(name).mul_(0.8)


@pytest.mark.parametrize("method", ["energy", "ffs", "vos"])
def test_replayed_steps_match_ordinary_steps(method):
    config = make_demo_config(method, **{"model.backbone.frozen_stages": 1}).model
    models = build_with_and_without_graphs(config)
    models[0].captures_training = True
    for step in range(12 if ON_GPU else 2):
        MessageHub.get_current_instance().update_info("iter", 10 + step)
        batch = make_random_batch((step % 5, 2), (64, 64 + 32 * (step % 2)))
        scale_weights(models, "neck.fpn_convs.0.conv.weight", "roi_head.bbox_head.fc_cls.weight")
        if step == 6:
            scale_weights(models, "backbone.conv1.weight")
        steps = [compute_step(model, batch) for model in models]
        torch.testing.assert_close(*steps, rtol=1e-3, atol=1e-3)
        for model in models:
            model.zero_grad()
    assert len(models[0].training_graphs) == 2 * ON_GPU


def test_replayed_predictions_match_ordinary_predictions_after_weights_change():
    models = [model.eval() for model in build_with_and_without_graphs(make_narrow_config("r50"))]
    for step in range(8 if ON_GPU else 2):
        if step == 4:
            scale_weights(models, "backbone.layer2.0.conv1.weight")
        batch = make_irregular_batch()
        with torch.no_grad():
            assert models[0].supports_static_prediction(torch.empty(0, device=DEVICE))
            predictions = [predict_batch(model, copy.deepcopy(batch)) for model in models]
        for actual, expected in zip(*predictions, strict=True):
            for kind in ("pred_instances", "proposals"):
                assert len(expected.get(kind)) > 0
                for name, values in expected.get(kind).items():
                    assert_close(actual.get(kind).get(name), values)
    assert len(models[0].prediction_graphs) == 2 * ON_GPU
    assert len(models[0].train().prediction_graphs) == 0


class UsersHook(Hook):
    pass


@pytest.mark.parametrize("hooks", [[], [UsersHook()]], ids=["default", "users_hook"])
def test_training_is_captured_unless_it_has_a_users_code(hooks, tmp_path):
    config = make_demo_config("ffs", cuda_branches=True, start=0, speedups={"cuda_graphs": True})
    config.train_dataloader.num_workers = 0
    runner = build_test_runner(config, tmp_path)
    runner.register_custom_hooks(hooks)
    runner.train()
    assert runner.detector.captures_training == (not hooks)
    assert bool(runner.detector.training_graphs) == (ON_GPU and not hooks)


@requires_gpu
def test_a_graph_keeps_the_constants_that_their_cache_evicts():
    get_ones = cache_constant(maxsize=1)(lambda count: torch.ones(count, device=DEVICE))
    graphs = GraphCache()
    for step in range(8):
        values = torch.rand(100 + step % 2, device=DEVICE)
        actual = graphs.run(lambda x: x + get_ones(len(x)), [values], None)
        assert torch.equal(actual, values + 1)
    assert len(graphs) == 2
