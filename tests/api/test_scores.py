import json
import shutil

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ffs_mmdet import api, cli
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.backends.mmdetection.safe_features import SAFEFeatureExtractor
from ffs_mmdet.datasets.image_io import find_images
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.engine.data_pipeline import ImageDataset
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.inference import training_sample
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.scores import SCORES
from ffs_mmdet.scores.crops import compute_crop_window
from ffs_mmdet.storage import score_cache
from ffs_mmdet.storage.model_directory import read_model

DATA = ("@scenes", "@unknown-shapes")
SCENE = ensure_generated("mixed-shapes") / "val/0000.png"


@pytest.fixture(autouse=True)
def small_training_sample(monkeypatch, tmp_path_factory):
    """Each test also gets its own cache of scores."""
    cache_directory = tmp_path_factory.mktemp("scores")
    monkeypatch.setattr(score_cache, "get_cache_directory", lambda: cache_directory)
    monkeypatch.setattr(training_sample, "MAX_OBJECTS_PER_CLASS", 60)
    monkeypatch.setattr(training_sample, "MAX_ATTACKED_IMAGES", 30)


def remove_training_data(model):
    config = model / "config.py"
    config.write_text(config.read_text().replace("@scenes:train", "missing"))


def read_files(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("score", sorted(set(SCORES) - {"disagreement"}))
def test_score_is_fitted_once_and_only_calibrate_writes_to_the_model(model, score, monkeypatch):
    original_files = read_files(model)
    result = api.evaluate(model, "@scenes", mixed="@mixed-shapes", score=score)["mixed"]
    monkeypatch.setattr(training_sample.TrainingSample, "datasets", None)
    monkeypatch.setattr(training_sample.TrainingSample, "trained_flow", None)
    cached_calibration = api.Detector(model, score=score).calibration
    assert read_files(model) == original_files

    calibration = api.calibrate(model, "@scenes", score=score)
    assert calibration.threshold == cached_calibration.threshold or score == "energy"
    assert calibration.threshold == pytest.approx(
        result["mixed-shapes"]["calibration"]["threshold"], rel=0.1, abs=0.1
    )
    shutil.rmtree(score_cache.get_cache_directory())
    monkeypatch.delenv("FFS_ENCODER")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    results = api.Detector(model).batch(sorted((ensure_generated("scenes") / "val").iterdir()))
    accepted = [not box.unknown for boxes in results for box in boxes if not box.proposal]
    assert np.mean(accepted) == pytest.approx(0.95, abs=0.02)


def test_cached_score_is_not_reused_for_other_weights(model):
    original = Predictor(read_model(model), ["knn"]).score_states["knn"].arrays["bank"]
    checkpoint = torch.load(model / "weights.pth")
    checkpoint["state_dict"]["roi_head.bbox_head.shared_fcs.1.bias"] += 0.1
    torch.save(checkpoint, model / "weights.pth")
    refitted = Predictor(read_model(model), ["knn"]).score_states["knn"].arrays["bank"]
    assert not np.array_equal(refitted, original)


def test_training_sample_classifier_gives_the_detector_logits(model):
    sample = Predictor(read_model(model)).training_sample
    layer, boxes = sample.classifier, sample.boxes
    logits = boxes["features"] @ layer["weight"].T + layer["bias"]
    assert logits == pytest.approx(boxes["logits"], abs=0.01)
    assert np.bincount(sample.objects["label"]).tolist() == [60, 60, 60]


def test_the_attack_moves_each_pixel_by_epsilon_and_raises_the_loss(model):
    loaded = MMDetectionModel(read_model(model))
    extractor, records = SAFEFeatureExtractor(loaded), locate_source("@scenes").read().images
    dataset = ImageDataset(records, loaded.directory.classes, loaded.test_pipeline)
    images, samples = extractor._preprocess(dataset[0])
    torch.manual_seed(0)
    attacked, detector = extractor._attack(images, samples), extractor._detector
    perturbation = ((attacked - images) * detector.data_preprocessor.std).abs()
    assert (perturbation.max().item(), perturbation.median().item()) == pytest.approx(
        (8, 8), abs=1e-3
    )
    torch.manual_seed(0)
    with torch.no_grad():
        before, after = (
            detector.parse_losses(detector.loss(x, samples))[0] for x in (images, attacked)
        )
    assert after > 1.5 * before


def test_another_score_predicts_without_changing_the_default(model, tmp_path):
    before = api.calibrate(model, "@scenes", acceptance=0.8)
    command = ["predict", str(model), str(SCENE), "--out", str(tmp_path), "--score", "kNN"]
    assert CliRunner().invoke(cli.app, command).exit_code == 0
    assert all(
        0 < box["outlier_score"] < 2
        for box in json.loads((tmp_path / "predictions.json").read_text())
    )
    assert api.Detector(model).calibration == before
    assert api.Detector(model, score="knn").calibration.acceptance == 0.8


def test_images_that_a_score_was_fitted_on_are_not_tested_on(model):
    remove_training_data(model)
    with pytest.raises(api.InputError, match="--fit-on DATA"):
        api.evaluate(model, *DATA, score="knn")
    result = api.evaluate(model, *DATA, score="knn", fit_on="@scenes:val")
    assert 0 < result["inliers"]["images"] < 128


def test_detections_files_are_reevaluated_and_name_missing_scores(model, tmp_path):
    result = api.evaluate(model, *DATA, mixed="@mixed-shapes", score="knn", out=tmp_path)
    names = ("inliers", "outliers-unknown-shapes", "mixed-mixed-shapes")
    inliers, *others = (Detections(tmp_path / f"{name}.arrow") for name in names)
    assert evaluate(inliers, others) == result
    assert evaluate(inliers, others, score="msp")["outliers"] != result["outliers"]
    assert (tmp_path / "mixed-mixed-shapes.png").exists()
    assert all(path.name != "mixed-mixed-shapes.png" for path in find_images(tmp_path))
    for options, cause in (
        ({"protocol": "B"}, "below the confidence threshold"),
        ({"score": "vim"}, "vim"),
    ):
        with pytest.raises(api.InputError, match=cause):
            evaluate(inliers, others, **options)
    protocol_b = api.evaluate(model, *DATA, score="knn", protocol="B")
    assert protocol_b["inliers"]["boxes"] > result["inliers"]["boxes"]


def test_proposals_find_unknown_objects_below_the_confidence_threshold(model):
    mixed = api.evaluate(model, "@scenes", mixed="@mixed-shapes")["mixed"]["mixed-shapes"]
    assert mixed["unknown_recall"] > mixed["unknown_recall_without_proposals"] + 5
    api.calibrate(model, "@scenes")
    images = sorted(SCENE.parent.iterdir())[:32]
    with_proposals, without_proposals = (
        api.Detector(model, proposals=flag).batch(images) for flag in (True, False)
    )
    assert (
        [[box for box in boxes if not box.proposal] for boxes in with_proposals]
        == without_proposals
        != with_proposals
    )
    assert all(box.unknown for boxes in with_proposals for box in boxes if box.proposal)


def test_damaged_or_missing_files_are_named(model, monkeypatch, tmp_path):
    with pytest.raises(api.InputError, match="no box_gaps"):
        api.evaluate(model, *DATA, score="disagreement")
    api.calibrate(model, "@scenes", score="verifier")
    for file in (model / "encoder/model.safetensors", model / "scores/verifier.safetensors"):
        file.write_bytes(file.read_bytes()[:50])
        with pytest.raises(api.InputError, match=f"{file.parent.name}.*damaged"):
            api.calibrate(model, "@scenes", score="verifier")
    shutil.rmtree(model)
    monkeypatch.setenv("FFS_ENCODER", str(tmp_path))
    with pytest.raises(api.InputError, match=r"config\.json: is missing"):
        api.train("@scenes", model, detector="tiny")
    assert not model.with_suffix(".work").exists()


@pytest.mark.parametrize(
    ("box", "window"),
    [
        ((40, 40, 60, 60), (38, 38, 62, 62)),
        ((45, 30, 55, 70), (38, 26, 62, 74)),
        ((0, 0, 100, 100), (0, 0, 100, 100)),
        ((120, 50, 120, 50), (99, 49, 100, 51)),
    ],
)
def test_crop_window(box, window):
    assert compute_crop_window(np.array(box, float), (100, 100)) == pytest.approx(window)


def test_the_help_lists_every_score():
    assert cli._SCORE_NAMES.split(", ") == list(SCORES)
