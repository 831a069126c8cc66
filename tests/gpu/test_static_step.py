"""The static training step reads no value back from the device, and compiles as one graph."""

import pytest
import torch
from mmdet.models.roi_heads import SingleRoIExtractor
from mmdet.registry import MODELS
from mmengine.logging import MessageHub
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from ffs_mmdet.acceleration import building, rpn, static_step
from ffs_mmdet.acceleration.building import build_detector
from ffs_mmdet.acceleration.optimizer import enable_fused_optimizer, initialize_momentum
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from tests.acceleration.detectors import build_accelerated, build_reference, make_random_batch
from tests.gpu.test_steps import compute_step, sample_everything
from tests.training import DEVICE, build_test_runner, compute_losses, make_demo_config

METHODS = ("energy", "ffs", "vos")
FLOAT32 = {"mixed_precision": False}


class OperatorCounter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_view = operator.is_view or operator is torch.ops.aten._unsafe_view.default
        self.count += not is_view and operator.namespace != "profiler"
        return operator(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def start_regularization():
    init_default_scope("mmdet")
    MessageHub.get_current_instance().update_info("iter", 10**6)


@pytest.mark.parametrize("method", METHODS)
def test_no_operator_depends_on_values(method):
    """Fake tensors have no values, so `item`, `nonzero` and a mask as an index raise on them."""
    model = build_detector(make_demo_config(method).model, True, DEVICE, True).train()
    batch = make_random_batch((2, 0, 5))
    compute_losses(model, batch)  # fills the caches of constants with real tensors
    inputs = model.data_preprocessor(batch, True)
    with FakeTensorMode(allow_non_fake_inputs=True):
        losses = model(**inputs, mode="loss")
        model.parse_losses(losses)[0].backward()
    assert ("loss_outlier" in losses) == (method != "energy")


def test_the_papers_ffs_step_has_at_most_1100_operators():
    config = load_packaged_config("ffs_r50_voc")
    config.model.backbone.init_cfg = None
    # Neither these sizes nor the images' change the count.
    config.model.train_cfg.rpn_proposal.nms_pre = config.model.train_cfg.rcnn.sampler.num = 16
    model = build_detector(config.model, FLOAT32, DEVICE, True).train()
    wrapper = build_optim_wrapper(model, enable_fused_optimizer(config.optim_wrapper))
    initialize_momentum(wrapper.optimizer)
    model.train_step(make_random_batch((1, 2, 3, 4)), wrapper)
    batch = make_random_batch((1, 2, 3, 4))
    with OperatorCounter() as counter:
        assert "loss_outlier" in model.train_step(batch, wrapper)
    assert counter.count <= 1100


@pytest.mark.parametrize("method", ["ffs", "vos"])
def test_the_compiled_step_is_one_graph_per_bucket_with_the_same_result(method, monkeypatch):
    monkeypatch.setattr(static_step, "SIDE_MULTIPLE", 64)
    config = make_demo_config(method).model
    sample_everything(config)
    reference = build_reference(config, DEVICE)
    eager, compiled = (build_accelerated(config, reference, FLOAT32, True) for _ in range(2))
    backend = CompileCounterWithBackend("aot_eager")
    compiled.compile_step(backend=backend)
    steps = [compute_step(model, make_random_batch((3, 0))) for model in (compiled, eager)]
    torch.testing.assert_close(*steps, rtol=1e-3, atol=1e-4)
    backend.clear()
    compute_losses(compiled, make_random_batch((0, 40), (30, 50)))
    assert backend.frame_count == 0
    if method == "ffs":
        compute_losses(compiled, make_random_batch((0, 1), (64, 65)))
        assert backend.frame_count == 1


def test_the_configs_compile_setting_selects_the_static_step(tmp_path):
    config = make_demo_config(
        "energy", iterations=2, cuda_branches=True, compile={"backend": "eager"}
    )
    config.train_dataloader.num_workers = 0
    runner = build_test_runner(config, tmp_path)
    runner.train()
    assert runner.detector._compiled_step is not None
    assert "train_step" not in vars(runner.model)


@MODELS.register_module()
class DoublingRoIExtractor(SingleRoIExtractor):
    def forward(self, *arguments):
        return 2 * super().forward(*arguments)


@pytest.mark.parametrize(
    "setting",
    [
        {"roi_head.bbox_roi_extractor.type": "DoublingRoIExtractor"},
        {"roi_head.bbox_head.loss_bbox": {"type": "BalancedL1Loss"}},
        {"train_cfg.rcnn.sampler.neg_pos_ub": 3},
        {"train_cfg.rpn_proposal.nms_pre": 12_000},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_setting_that_it_does_not_implement_takes_mmdetections_step(setting):
    config = make_demo_config("ffs", **{f"model.{key}": value for key, value in setting.items()})
    model = build_detector(config.model, True, DEVICE, True).train()
    assert not model.has_static_step
    assert compute_losses(model, make_random_batch((2, 1)))["loss_outlier"].isfinite()


def test_it_applies_with_bfloat16(monkeypatch):
    monkeypatch.setattr(building, "has_fast_bf16", lambda _: True)
    model = build_detector(make_demo_config("ffs").model, True, DEVICE, True)
    assert model.has_static_step


def test_the_patches_of_a_single_level_are_torchs():
    level = torch.arange(12.0, device=DEVICE).view(1, 1, 3, 4)
    indices = torch.arange(12, device=DEVICE)
    expected = torch.nn.functional.unfold(level, 3, padding=1)[0].T
    assert torch.equal(rpn._gather_patches((level,), 0 * indices, indices), expected)
