"""Properties of every method, parametrized over the registry and the configs."""

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import Config

from benchmarks.profile import ROOT
from ffs_mmdet.models.regularization import Inliers
from ffs_mmdet.models.synthesizer import OutlierSynthesizer
from tests.training import (
    METHODS,
    InterruptAfter,
    TrainingInterrupted,
    assert_same_weights,
    build_model_and_batch,
    compute_losses,
    list_registered_subclasses,
    make_demo_config,
    train_model,
)

SYNTHESIZERS = list_registered_subclasses(OutlierSynthesizer)
PARTS = ("backbone", "rpn_head", "fc_cls", "fc_reg", "synthesizer", "outlier_loss", "regulariser")


def find_parts_with_gradient(model, loss):
    """The parts of the model to which a loss sends a gradient."""
    parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
    gradients = torch.autograd.grad(
        loss, list(parameters.values()), retain_graph=True, allow_unused=True
    )
    nonzero_names = [
        name
        for name, grad in zip(parameters, gradients, strict=True)
        if grad is not None and grad.any()
    ]
    return {part for part in PARTS if any(part in name.split(".") for name in nonzero_names)}


@pytest.mark.parametrize(
    ("method", "recipe", "loss", "expected"),
    [
        ("ffs", "released", "loss_nll", "synthesizer"),
        ("ffs", "original", "loss_nll", "synthesizer"),
        ("ffs", "paper", "loss_nll", "synthesizer backbone"),
        ("ffs", "released", "loss_outlier", "backbone fc_cls outlier_loss"),
        ("ffs", "original", "loss_outlier", "backbone fc_cls outlier_loss"),
        ("ffs", "paper", "loss_outlier", "backbone fc_cls outlier_loss synthesizer"),
        ("vos", "released", "loss_outlier", "backbone fc_cls outlier_loss"),
        ("vos_plus", "released", "loss_outlier", "backbone fc_cls outlier_loss"),
        ("stud", "released", "loss_outlier", "backbone fc_cls outlier_loss regulariser"),
        ("gan", "released", "loss_outlier", "backbone fc_cls"),
        ("csi", "released", "loss_rotation", "backbone regulariser"),
        ("csi", "released", "loss_contrast", "backbone"),
        ("csi", "released", "loss_rpn_cls_turned", "backbone rpn_head"),
    ],
)
def test_loss_gradient_reaches_only_the_expected_parts(method, recipe, loss, expected, tmp_path):
    model, batch = build_model_and_batch(
        make_demo_config(method, **{"model.roi_head.recipe": recipe}), tmp_path, 3
    )
    assert find_parts_with_gradient(model, compute_losses(model, batch)[loss]) == set(
        expected.split()
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("empty_images", [0, 1, 4])
def test_losses_and_gradients_are_finite(method, empty_images, tmp_path):
    model, batch = build_model_and_batch(make_demo_config(method), tmp_path, iteration=3)
    for sample in batch["data_samples"][:empty_images]:
        sample.gt_instances = sample.gt_instances[:0]
    total, logged = model.parse_losses(compute_losses(model, batch))
    total.backward()
    assert all(value.isfinite() for value in logged.values())
    assert all(
        parameter.grad is None or parameter.grad.isfinite().all()
        for parameter in model.parameters()
    )


@pytest.mark.parametrize("method", METHODS)
def test_resumed_training_gives_the_same_weights(method, tmp_path):
    config = make_demo_config(method, iterations=8, **{"default_hooks.checkpoint.interval": 4})
    uninterrupted = train_model(config, tmp_path / "uninterrupted")
    with pytest.raises(TrainingInterrupted):
        train_model(config, tmp_path / "killed", InterruptAfter(6))
    resumed = train_model(config, tmp_path / "killed", InterruptAfter(2))
    assert_same_weights(uninterrupted.read_weights(), resumed.read_weights())


@pytest.mark.parametrize("name", SYNTHESIZERS)
def test_synthesis_changes_neither_data_order_nor_roi_sampling(name, tmp_path):
    head = {"model.roi_head": {"synthesizer": {"type": name}, "alpha": 0.0}}
    plain, with_synthesis = (
        train_model(make_demo_config("energy"), tmp_path / "a"),
        train_model(make_demo_config("energy", **head), tmp_path / "b"),
    )
    assert with_synthesis.directory.training["final"]["energy_gap"] != 0
    assert_same_weights(plain.read_weights(), with_synthesis.read_weights())


@pytest.mark.parametrize("name", SYNTHESIZERS)
def test_a_class_never_seen_does_not_stop_synthesis(name):
    synthesizer = MODELS.build({"type": name, "feature_dim": 8, "num_classes": 3})
    batch = torch.randn(1, 8), torch.tensor([1])
    synthesizer.observe(*batch)
    outliers = synthesizer.synthesize(*batch, torch.Generator())
    assert len(outliers)
    assert outliers.isfinite().all()


def test_one_device_draws_once_for_each_group_of_images(tmp_path):
    model, _ = build_model_and_batch(
        make_demo_config("ffs", **{"model.roi_head.images_per_draw": 2}), tmp_path, 3
    )
    head, features = model.roi_head, torch.randn(10, 64)
    head.synthesizer.synthesize = lambda inliers, *_: -inliers[:1]
    head.synthesizer.statistics = dict
    logits, labels = head.bbox_head.fc_cls(features), torch.zeros(10, dtype=torch.long)

    def compute_loss(rows, counts):
        return head.regularise(Inliers(features[rows], logits[rows], labels[rows], counts), 3)[
            "loss_outlier"
        ]

    two_devices = (compute_loss(slice(3), [1, 2]) + compute_loss(slice(3, 10), [3, 4])) / 2
    torch.testing.assert_close(compute_loss(slice(10), [1, 2, 3, 4]), two_devices)


def test_outlier_loss_is_absent_before_start_iter(tmp_path):
    model, batch = build_model_and_batch(make_demo_config("ffs"), tmp_path, iteration=2)
    assert {"loss_nll", "loss_outlier"} & set(compute_losses(model, batch)) == {"loss_nll"}


def test_original_recipe_applies_sigmoid_and_outlier_temperature(tmp_path):
    model, _ = build_model_and_batch(
        make_demo_config("ffs", **{"model.roi_head.recipe": "original"}), tmp_path, 3
    )
    outliers = model.roi_head.synthesizer.synthesize(torch.randn(2, 64), None, torch.Generator())
    loss = model.roi_head.outlier_loss
    assert ((outliers > 0) & (outliers < 1)).all()
    assert (loss.temperature, loss.outlier_temperature) == (1, 40)


def test_the_example_of_the_docs_trains(tmp_path):
    config = Config.fromfile(ROOT / "docs/example/noise_demo.py")
    config.merge_from_dict({"train_cfg.max_iters": 4, "model.roi_head.start_iter": 2})
    config.val_cfg = config.val_dataloader = config.val_evaluator = None
    assert train_model(config, tmp_path).directory.training["final"]["loss_outlier"] > 0
    page = (ROOT / "docs/adding-a-method.md").read_text()
    assert all(file.read_text() in page for file in (ROOT / "docs/example").glob("*.py"))
