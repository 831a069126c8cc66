"""The detector on a frozen encoder, here one with random weights."""

import copy
import shutil

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, roi_align

from ffs_mmdet import api
from ffs_mmdet.api.config_scaling import scale_config
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.datasets.synthetic import KNOWN
from ffs_mmdet.engine import prediction
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.models.dinov2 import backbone
from ffs_mmdet.models.dinov2.background_memory import BackgroundMemory
from ffs_mmdet.models.dinov2.pooling import pool_grid, pool_mean
from ffs_mmdet.scores import dinov2
from ffs_mmdet.storage.feature_cache import caches_predictions
from ffs_mmdet.storage.model_directory import read_model
from tests import layouts
from tests.training import (
    InterruptAfter,
    TrainingInterrupted,
    assert_same_weights,
    build_model_and_batch,
    compute_losses,
    train_model,
)


@pytest.fixture(scope="module", autouse=True)
def encoder(tmp_path_factory):
    directory = layouts.write_dinov2(tmp_path_factory.mktemp("encoder"), width=32, patch=14)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("FFS_ENCODER", str(directory))
        yield directory


@pytest.fixture(scope="module")
def trained(encoder, tmp_path_factory):
    out = tmp_path_factory.mktemp("dinov2") / "model"
    settings = dict(iterations=120, image_size=84)
    return out, api.train("@scenes", out, method="energy", **settings)


def make_config(method, **overrides):
    images = splits.read_training_set(["@scenes:val"], KNOWN).images
    config = scale_config(method, "dinov2", KNOWN, images, 6, image_size=70)
    config.train_dataloader.dataset.sources = ["@scenes:val"]
    config.val_cfg = config.val_dataloader = config.val_evaluator = None
    config.merge_from_dict(overrides)
    return config


def test_pooling_matches_a_dense_roi_align():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(9, 12, 5, generator=generator)
    corners = 0.5 + 3 * torch.rand(20, 2, generator=generator)
    boxes = torch.cat([corners, corners + 5 * torch.rand(20, 2, generator=generator) + 0.1], 1)
    maps = features.permute(2, 0, 1)[None]
    expected = roi_align(maps, [boxes], 3, sampling_ratio=40, aligned=True).permute(0, 2, 3, 1)
    torch.testing.assert_close(pool_grid(features, boxes, 3), expected, atol=2e-3, rtol=0)
    torch.testing.assert_close(pool_mean(features, boxes), expected.mean((1, 2)), atol=2e-3, rtol=0)


@pytest.mark.parametrize("cache_gib", [0, 1])
def test_tokens_depend_on_neither_the_batch_nor_the_cache(cache_gib, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    module, shapes = backbone.FrozenDINOv2(cache_gib=cache_gib), [(30, 56), (42, 20), (30, 56)]
    images = torch.randn(3, 3, 42, 56, generator=torch.Generator().manual_seed(0))
    for _ in range(2):
        for tokens, image, (height, width) in zip(
            module(images, shapes), images, shapes, strict=True
        ):
            (expected,) = module(image[None, :, :height, :width])
            actual = tokens[:, : expected.shape[1], : expected.shape[2]]
            torch.testing.assert_close(actual, expected, atol=4e-3, rtol=0)
    assert len(list(tmp_path.rglob("*.npy"))) == 3 * cache_gib


def test_the_cache_is_keyed_by_content_size_and_encoder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    other_encoder = layouts.write_dinov2(tmp_path / "encoder", width=16, patch=14)
    image = torch.zeros(1, 3, 28, 56)
    for directory, pixels, entry_count in [
        (None, image, 1),
        (None, image.clone(), 1),
        (None, image + 1, 2),
        (None, image.mT, 3),
        (other_encoder, image, 4),
    ]:
        backbone.FrozenDINOv2(directory)(pixels, [pixels.shape[2:]])
        assert len(list(tmp_path.rglob("*.npy"))) == entry_count


def test_prediction_reads_the_entries_of_training_only_on_request(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    module, image = backbone.FrozenDINOv2(), torch.randn(1, 3, 30, 50)
    padded = module.pad_images(image)
    expected = module(padded)
    assert not list(tmp_path.rglob("*.npy"))
    module(image, [(30, 50)])
    monkeypatch.setattr(module, "_encode", pytest.fail)
    with caches_predictions.set(True):
        torch.testing.assert_close(module(padded), expected, atol=4e-3, rtol=0)


def test_only_what_recurs_in_the_background_memory_loses_its_novelty():
    generator = torch.Generator().manual_seed(0)
    domain, logo, other, *clutter = torch.randn(40, 64, generator=generator)
    memory = BackgroundMemory(64, capacity=48)
    assert memory.compute_novelty(logo[None]) == 1
    # All rows share a large component, so that their plain cosine similarities exceed 0.9.
    memory.add_tokens(5 * domain + other.expand(20, -1))
    memory.add_tokens(5 * domain + torch.stack([*clutter, *[logo] * 5]))
    memory.add_tokens(torch.zeros(6, 64))
    novelty = memory.compute_novelty(5 * domain + torch.stack([logo, other, clutter[0]]))
    assert novelty.tolist() == pytest.approx([0, 1, 1], abs=0.02)


def test_a_halved_batch_has_the_losses_of_half_size_images(tmp_path):
    model, batch = build_model_and_batch(make_config("energy"), tmp_path, iteration=0)
    data, losses = model.data_preprocessor(batch, True), []
    doubled_samples = copy.deepcopy(data["data_samples"])
    for sample in doubled_samples:
        sample.set_metainfo({"img_shape": tuple(2 * side for side in sample.img_shape)})
        sample.gt_instances.bboxes *= 2
    doubled_images = data["inputs"].repeat_interleave(2, 2).repeat_interleave(2, 3)
    for probability, inputs in enumerate([data.values(), (doubled_images, doubled_samples)]):
        model.downscale_probability = probability
        torch.manual_seed(0)
        losses.append(model.loss(*inputs))
    torch.testing.assert_close(*losses, atol=1e-3, rtol=1e-3)


def test_a_batch_of_one_pixel_high_images_can_be_halved(tmp_path):
    config = make_config("energy", **{"model.downscale_probability": 1.0})
    model, batch = build_model_and_batch(config, tmp_path, iteration=0)
    batch["inputs"] = [image[:, :1, :14] for image in batch["inputs"]]
    for sample in batch["data_samples"]:
        sample.set_metainfo({"img_shape": (1, 14)})
    assert all(loss.isfinite() for loss in compute_losses(model, batch).values())


@pytest.mark.parametrize("cuda_branches", [False, True])
@pytest.mark.parametrize("empty_images", [1, 4])
@pytest.mark.parametrize("method", ["energy", "ffs", "vos"])
def test_a_step_is_finite_on_images_without_objects(method, empty_images, cuda_branches, tmp_path):
    config = make_config(method, cuda_branches=cuda_branches, **{"train_dataloader.num_workers": 0})
    model, batch = build_model_and_batch(config, tmp_path, iteration=5)
    for sample in batch["data_samples"][:empty_images]:
        sample.gt_instances = sample.gt_instances[:0]
    losses = compute_losses(model, batch)
    assert ("loss_outlier" in losses) == (method != "energy")
    model.parse_losses(losses)[0].backward()
    assert all(loss.isfinite() for loss in losses.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
    assert model.neck.pixel_embedding.weight.grad.any()


def test_a_resumed_training_reads_the_cache_and_ends_on_the_same_weights(tmp_path, monkeypatch):
    config = make_config("ffs")
    expected = train_model(config, tmp_path / "whole").read_weights()
    monkeypatch.setattr(backbone, "load_dinov2", None)
    with pytest.raises(TrainingInterrupted):
        train_model(config, tmp_path / "resumed", InterruptAfter(3))
    assert_same_weights(expected, train_model(config, tmp_path / "resumed").read_weights())


@pytest.mark.xdist_group("dinov2")
def test_it_learns_to_detect(trained):
    assert trained[1]["ap50"] > 50


@pytest.mark.xdist_group("dinov2")
def test_a_default_model_also_stores_the_verifier_for_external_boxes(trained):
    model = read_model(trained[0])
    assert model.default_score == "verifier_energy"
    assert set(model.calibrations) == {"verifier_energy", "verifier", "energy"}


def test_safe_is_refused_before_training(tmp_path):
    with pytest.raises(api.InputError, match="safe needs a ResNet"):
        api.train("@scenes:val", tmp_path / "model", detector="dinov2", score="safe")
    assert not (tmp_path / "model.work").exists()


@pytest.mark.xdist_group("dinov2")
def test_a_model_holds_and_loads_one_encoder(trained, tmp_path, monkeypatch):
    model = read_model(shutil.copytree(trained[0], tmp_path / "moved"))
    assert not any(name.startswith("backbone") for name in MMDetectionModel(model).read_weights())
    monkeypatch.setenv("FFS_ENCODER", str(tmp_path / "absent"))
    directories, build_network = [], dinov2._build_network
    monkeypatch.setattr(
        dinov2, "_build_network", lambda path: directories.append(path) or build_network(path)
    )
    assert api.Detector(model.path)(splits.read_inlier_set("@scenes:val", KNOWN).images[0].path)
    assert directories == [model.encoder_directory]


@pytest.mark.xdist_group("dinov2")
def test_proposals_cover_unknown_objects_once(trained):
    images = splits.read_mixed_set("@mixed-shapes", KNOWN).images[:24]
    predictions = Predictor(read_model(trained[0])).backend.predict_boxes(
        [read_rgb(image.path) for image in images]
    )
    match_counts = []
    for image, boxes in zip(images, predictions, strict=True):
        proposals = torch.tensor(boxes.box[boxes.proposal & (boxes.columns["rpn_score"] > 0)][:8])
        objects = [box for name, box, _ in image.annotations if name not in KNOWN]
        iou = box_iou(torch.tensor(objects).reshape(-1, 4), proposals)
        match_counts += (iou > 0.5).sum(dim=1).tolist()
    assert np.mean(np.equal(match_counts, 1)) > 0.6
    assert np.mean(np.greater(match_counts, 1)) < 0.05


@pytest.mark.xdist_group("dinov2")
def test_known_objects_do_not_use_up_the_proposal_limit(trained, monkeypatch):
    monkeypatch.setattr(prediction, "MAX_PROPOSALS", 1)
    images = splits.read_inlier_set("@scenes:val", KNOWN).images[:24]
    predictions = Predictor(read_model(trained[0])).backend.predict_boxes(
        [read_rgb(image.path) for image in images]
    )
    likely_counts = [(boxes.confidence[~boxes.proposal] >= 0.5).sum() for boxes in predictions]
    assert any(likely_counts)
    assert [boxes.proposal.sum() - 1 for boxes in predictions] == likely_counts
