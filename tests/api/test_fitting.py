import json
import logging
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from ffs_mmdet import api
from ffs_mmdet.cli import app
from ffs_mmdet.datasets import synthetic
from ffs_mmdet.datasets.sources import locate_source
from ffs_mmdet.inference.nearest_labels import BANK_LABELS
from ffs_mmdet.storage.model_directory import read_model
from tests.other_detectors import (
    WRITERS,
    simulate_detector,
    write_huggingface_detector,
    write_json_boxes,
)


def write_scenes(directory, **image_counts):
    """Ids are unique across the splits and differ from the file names, so they need a lookup."""
    first_id = 7
    for split, image_count in image_counts.items():
        synthetic._write_coco(directory, split, image_count, synthetic.KNOWN)
        file = directory / f"annotations/instances_{split}.json"
        content = json.loads(file.read_text())
        for entry in content["images"]:
            entry["id"] += first_id
        for entry in content["annotations"]:
            entry["image_id"] += first_id
        file.write_text(json.dumps(content))
        first_id += image_count
    return directory


def read_images(data, split):
    return locate_source(f"{data}:{split}").read().images


def predict_entries(model, inputs, out, **options):
    summary = api.predict(model, inputs, out, drawings=False, **options)
    assert not summary.failures
    return json.loads((out / "predictions.json").read_text())


def to_corners(bboxes):
    return np.array(
        [[left, top, left + width, top + height] for left, top, width, height in bboxes]
    )


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("data"), train=30, val=24)


@pytest.fixture(scope="module")
def fitted(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("fitted") / "model"
    api.fit(data, out)
    return out


@pytest.fixture(scope="module")
def large_data(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("large"), train=30, val=400, test=400)


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return write_huggingface_detector(tmp_path_factory.mktemp("detr"))


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ffs_mmdet"), "propagate", True)
    return caplog


@pytest.mark.parametrize("source", ["ground truth", *WRITERS, "huggingface"])
def test_calibrated_rate_holds_on_new_images(source, large_data, request, tmp_path, monkeypatch):
    # Only boxes flagged as unknown are deduplicated, which would raise the measured rate.
    monkeypatch.setattr("ffs_mmdet.evaluation.postprocessing.MAX_UNKNOWN_IOU", 1)
    model, new_images = tmp_path / "model", read_images(large_data, "test")
    fit_options, predict_options = {"confidence": 0}, {}
    if source in WRITERS:
        for options, split in ((fit_options, "val"), (predict_options, "test")):
            rows = simulate_detector(read_images(large_data, split), seed=len(split))
            options["boxes"] = WRITERS[source](rows, tmp_path / split)
    elif source == "huggingface":
        fit_options["detector"] = f"hf://{request.getfixturevalue('detr')}"
    api.fit(large_data, model, **fit_options)
    if source == "ground truth":
        verify = api.Detector(model).verify
        unknown = [box.unknown for image in new_images for box in verify(image.path, image.boxes)]
    else:
        entries = predict_entries(model, large_data / "test", tmp_path / "out", **predict_options)
        unknown = [entry["unknown"] for entry in entries]
    assert len(unknown) > 500
    assert 0.93 <= 1 - np.mean(unknown) <= 0.97


@pytest.mark.parametrize("backend", ["huggingface", "mmdetection"])
def test_same_boxes_get_the_same_scores_on_every_path(backend, data, request, tmp_path):
    if backend == "huggingface":
        api.fit(
            data,
            model := tmp_path / "model",
            detector=request.getfixturevalue("detr"),
            confidence=0,
        )
    else:
        model = request.getfixturevalue("model")
        api.calibrate(model, f"{data}:val", score="verifier", fit_on=data)
    images, detector = read_images(data, "val"), api.Detector(model, proposals=False)
    # `Detection.bbox` is rounded, so the exact boxes come from the predictor.
    rows, expected = [], []
    for image in images:
        pixels = api.detector._load_pixels(image.path)
        (boxes,) = detector._predictor.predict(
            [pixels], detector._thresholds, detector.calibration.threshold
        )
        scores = [detection.outlier_score for detection in detector(image.path)]
        verified = detector.verify(image.path, boxes.box)
        assert [box.outlier_score for box in verified] == pytest.approx(scores, abs=1e-3)
        expected += scores
        for (left, top, right, bottom), label, confidence in zip(
            boxes.box.tolist(), boxes.label, boxes.confidence.tolist(), strict=True
        ):
            bbox = [left, top, right - left, bottom - top]
            rows.append((image, detector.classes[label], bbox, confidence))
    assert len(expected) > 10 and np.std(expected) > 0.02
    for name, write_boxes in WRITERS.items():
        boxes = write_boxes(rows, tmp_path / name)
        entries = predict_entries(model, data / "val", tmp_path / "out", boxes=boxes)
        assert [entry["outlier_score"] for entry in entries] == pytest.approx(expected, abs=1e-3)
        assert [entry["category"] for entry in entries] == [row[1] for row in rows]


def test_fit_and_verify_do_not_import_mmdetection(data, tmp_path):
    script = """
import sys
from ffs_mmdet import api
data, model = sys.argv[1:]
api.fit(data, model)
api.fit(data, model, overwrite=True)
assert len(api.Detector(model).verify(f"{data}/val/0000.png", [[1, 1, 30, 30]])) == 1
print(sorted({"mmdet", "mmcv", "mmengine", "transformers"} & set(sys.modules)))
"""
    command = [sys.executable, "-c", script, data, tmp_path / "model"]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout == "[]\n"


def test_ground_truth_calibration_is_announced_and_has_no_map(data, tmp_path, log):
    result = api.fit(data, tmp_path / "model", hold_out=["triangle"])
    assert "held-out ground-truth boxes" in log.text
    assert "map" not in result and "mixed" not in result
    images = [*read_images(data, "train"), *read_images(data, "val")]
    names = [annotation.name for image in images for annotation in image.annotations]
    assert result["outliers"]["held-out"]["boxes"] == names.count("triangle")
    assert read_model(tmp_path / "model").classes == ("disc", "square")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_model_is_replaced_only_with_overwrite_and_on_success(data, fitted, tmp_path):
    model = shutil.copytree(fitted, tmp_path / "model")
    (model / "notes.txt").write_text("kept")
    with pytest.raises(api.InputError, match="add --overwrite"):
        api.fit(data, model)
    with pytest.raises(api.InputError, match="no such file"):
        api.fit(data, model, boxes=tmp_path / "missing.json", overwrite=True)
    assert len(read_model(model).classes) == 3
    api.fit(data, model, hold_out="disc", overwrite=True)
    assert len(read_model(model).classes) == 2 and (model / "notes.txt").is_file()
    (archived,) = tmp_path.glob("model.work/earlier_*/model")
    assert len(api.Detector(archived).classes) == 3


def test_model_without_detector_asks_for_boxes(data, fitted, tmp_path):
    with pytest.raises(api.InputError, match=r"has no detector.*--boxes"):
        api.predict(fitted, data / "val", tmp_path / "out")
    with pytest.raises(api.InputError, match=r"has no detector.*--boxes"):
        api.evaluate(fitted, data)
    with pytest.raises(api.InputError, match="energy needs the model's detector"):
        api.evaluate(fitted, data, boxes=tmp_path, score="energy")


def test_calibrate_and_evaluate_take_boxes(data, fitted, tmp_path):
    model = shutil.copytree(fitted, tmp_path / "model")
    synthetic._write_coco(tmp_path / "outliers", "val", 8, synthetic.UNKNOWN)
    inlier_rows = simulate_detector(read_images(data, "val"))
    outlier_rows = simulate_detector(read_images(tmp_path / "outliers", "val"))
    boxes = write_json_boxes(inlier_rows + outlier_rows, tmp_path / "boxes.json")
    calibration = api.calibrate(model, data, boxes=boxes, confidence=0.6)
    assert calibration.boxes == sum(row[3] >= 0.6 for row in inlier_rows)
    result = api.evaluate(model, data, tmp_path / "outliers", boxes=boxes, confidence=0.75)
    assert result["ap50"] == pytest.approx(100)
    assert result["outliers"]["outliers"]["boxes"] == sum(row[3] >= 0.75 for row in outlier_rows)


def test_default_score_that_needs_logits_yields_to_the_verifier(data, model, tmp_path):
    api.calibrate(model, f"{data}:val", score="verifier", fit_on=data)
    image = read_images(data, "val")[0]
    expected = api.Detector(model).verify(image.path, image.boxes)
    api.calibrate(model, f"{data}:val", score="energy")
    assert api.Detector(model).verify(image.path, image.boxes) == expected


def test_verify_reads_each_library_and_keeps_the_order(data, fitted):
    detector, image = api.Detector(fitted), read_images(data, "val")[0]
    corners = np.array([[2, 3, 30, 40], [20, 10, 60, 50], [5, 30, 25, 60]], np.float32)
    confidence, class_indices = np.array([0.25, 0.75, 0.5]), np.array([2, 0, 1])
    plain = detector.verify(image.path, corners)
    assert to_corners(box.bbox for box in plain).tolist() == corners.tolist()
    tensor = torch.tensor(corners, requires_grad=True)
    assert detector.verify(image.path, tensor) == plain
    assert detector.verify(image.path, []) == []
    supervision = SimpleNamespace(
        xyxy=corners, confidence=confidence, class_id=class_indices, data={}
    )
    named = SimpleNamespace(
        **vars(supervision) | {"data": {"class_name": np.array(["Square", "disc", "zebra"])}}
    )
    boxes = SimpleNamespace(
        xyxy=tensor,
        conf=torch.tensor(confidence),
        cls=torch.tensor(class_indices).float(),
        orig_shape=(64, 64),
    )
    ultralytics = SimpleNamespace(
        boxes=boxes, names={0: "disc", 1: "zebra", 2: "square"}, orig_shape=(64, 64)
    )
    for result, expected_names in (
        (supervision, ["triangle", "disc", "square"]),
        (named, ["square", "disc", plain[2].category]),
        (ultralytics, ["square", "disc", plain[2].category]),
        ([ultralytics], ["square", "disc", plain[2].category]),
    ):
        detections = detector.verify(image.path, result)
        assert [box.category for box in detections] == expected_names
        assert [box.score for box in detections] == confidence.tolist()
        assert [box.outlier_score for box in detections] == [box.outlier_score for box in plain]
    with pytest.raises(api.InputError, match=r"image of size \(64, 64\), but image has \(90, 64\)"):
        detector.verify(np.zeros((64, 90, 3), np.uint8), ultralytics)


def test_box_without_a_class_gets_that_of_the_nearest_training_object(data, tmp_path):
    api.fit(data, tmp_path / "model", hold_out=["disc"])
    detector = api.Detector(tmp_path / "model")
    for image in read_images(data, "train"):
        if "disc" not in (names := [annotation.name for annotation in image.annotations]):
            assert [box.category for box in detector.verify(image.path, image.boxes)] == names


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[1, 2, 30, 40, 0.9, 1]], r"shape is \(1, 6\)"),
        ([[30, 30, 10, 10]], "is not left, top, right, bottom"),
        ([[1, 2, 30, float("nan")]], "is not left, top, right, bottom"),
        ([[0.1, 0.2, 0.5, 0.6]], "must be in pixels"),
        ([[100, 100, 200, 200]], "outside the image of 64 x 64"),
        ("boxes.json", "got str"),
        (None, "got NoneType"),
        (
            SimpleNamespace(boxes=None, obb=None, orig_shape=(64, 64)),
            "not the result of a detector",
        ),
    ],
)
def test_verify_refuses_invalid_boxes(boxes, cause, fitted):
    with pytest.raises(api.InputError, match=cause):
        api.Detector(fitted).verify(np.zeros((64, 64, 3), np.uint8), boxes)


def test_verifier_state_without_labels_still_classifies_boxes(data, fitted):
    detector, image = api.Detector(fitted), read_images(data, "train")[0]
    del detector._predictor.scores["verifier"].state[BANK_LABELS]
    expected = [annotation.name for annotation in image.annotations]
    assert [box.category for box in detector.verify(image.path, image.boxes)] == expected


def test_commands_take_coco_results(data, tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    rows, model = simulate_detector(read_images(data, "val")), tmp_path / "model"
    boxes = WRITERS["coco"](rows, tmp_path / "results.json")
    assert "ground-truth boxes, so no mAP" in run_command("fit", data, "--out", model)
    output = run_command("calibrate", model, data, "--boxes", boxes, "--confidence", 0.5)
    assert f"estimated from {len(rows)} boxes" in output.partition("Before")[0]
    for arguments in ((model, "--boxes", boxes), (boxes,)):
        output = run_command("evaluate", *arguments, "--inliers", data, "--json")
        assert json.loads(output)["ap50"] == pytest.approx(100)
    run_command("predict", model, data / "val", "--boxes", boxes, "--out", tmp_path / "out")
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())) == len(rows)
