import json
import shutil
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from ffs_mmdet.backends.huggingface import (
    FILE_NAMES,
    HuggingFaceBackend,
    copy_detector,
    decode_queries,
)
from ffs_mmdet.datasets.synthetic import KNOWN
from ffs_mmdet.evaluation.box_scores import compute_objectness
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.boxes import UNKNOWN_LABEL
from ffs_mmdet.utils.errors import InputError
from tests.other_detectors import DETECTOR_CLASSES, write_huggingface_detector


@pytest.fixture(scope="module")
def original_detr(tmp_path_factory):
    return write_huggingface_detector(tmp_path_factory.mktemp("detr"))


@pytest.fixture
def detr(original_detr, tmp_path):
    return shutil.copytree(original_detr, tmp_path / "detr")


@pytest.mark.parametrize("architecture", ["detr", "deformable_detr", "rt_detr"])
def test_copied_detector_gives_the_boxes_of_transformers(architecture, tmp_path):
    source = write_huggingface_detector(tmp_path / "source", architecture)
    image = np.random.default_rng(0).integers(0, 256, (48, 80, 3), np.uint8)
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    network = transformers.AutoModelForObjectDetection.from_pretrained(source).eval()
    with torch.no_grad():
        outputs = network(**processor(image, return_tensors="pt"))
    (result,) = processor.post_process_object_detection(outputs, 0.05, [(48, 80)])
    expected = [
        (score.item(), name, box.numpy().clip(0, [80, 48, 80, 48]))
        for score, label, box in zip(
            result["scores"], result["labels"], result["boxes"], strict=True
        )
        if (name := DETECTOR_CLASSES[label].lower()) in KNOWN
    ]
    expected.sort(key=lambda row: -row[0])
    model = ModelDirectory(path=tmp_path / "model", backend="huggingface", classes=KNOWN)
    copy_detector(f"hf://{source}", KNOWN, model.path)
    shutil.rmtree(source)
    assert sorted(path.name for path in model.path.iterdir()) == sorted(FILE_NAMES)
    assert len({path.stat().st_mode for path in model.path.iterdir()}) == 1
    (boxes,) = HuggingFaceBackend(model, "cpu").predict_boxes([image])
    boxes = boxes[~boxes.proposal]
    assert expected
    # RT-DETR's own post-processing keeps only as many boxes as there are queries.
    assert len(boxes) == len(expected) or architecture == "rt_detr"
    scores, names, corners = zip(*expected, strict=True)
    top_boxes = boxes[: len(expected)]
    assert top_boxes.confidence == pytest.approx(scores, abs=1e-4)
    assert tuple(KNOWN[label] for label in top_boxes.label) == names
    assert top_boxes.box == pytest.approx(np.array(corners), abs=1e-2)
    logits = torch.tensor(boxes.columns["logits"])
    probabilities = logits.softmax(1) if architecture == "detr" else logits.sigmoid()
    assert probabilities[range(len(boxes)), boxes.label.tolist()].numpy() == pytest.approx(
        boxes.confidence, abs=1e-5
    )
    assert compute_objectness(boxes, len(KNOWN))[0] == pytest.approx(boxes.confidence[0], abs=1e-5)


@pytest.mark.parametrize("head", ["softmax", "sigmoid"])
def test_other_classes_become_proposals(head):
    labels = np.array([1, UNKNOWN_LABEL, 0])
    probabilities = np.array([[0.9, 0.03, 0.02], [0.01, 0.8, 0.04], [0.01, 0.04, 0.01]], np.float32)
    if head == "softmax":
        logits = np.log(np.hstack([probabilities, 1 - probabilities.sum(1, keepdims=True)]))
    else:
        logits = np.log(probabilities / (1 - probabilities))
    queries = np.array([[0.25, 0.5, 0.5, 1], [0.75, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]], np.float32)
    boxes = decode_queries(logits, queries, labels, 2, (80, 40))
    assert boxes.proposal.tolist() == [False, True]
    assert boxes.label.tolist() == [1, 0]
    assert boxes.box.tolist() == [[0, 0, 40, 40], [40, 0, 80, 40]]
    assert boxes.confidence == pytest.approx([0.9, 0.04], abs=1e-6)
    assert boxes.columns["rpn_score"] == pytest.approx([0.9, 0.8], abs=1e-6)


def test_hub_name_is_recorded_with_its_commit(detr, tmp_path, monkeypatch):
    def download_snapshot(repository, revision, allow_patterns):
        assert (repository, revision) == ("owner/name", "v2")
        return detr.rename(tmp_path / "0123abcd")

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    assert copy_detector("hf://owner/name@v2", KNOWN, tmp_path / "a") == "hf://owner/name@0123abcd"


def test_pickled_weights_are_refused(detr, tmp_path):
    torch.save(safetensors.torch.load_file(detr / "model.safetensors"), detr / "pytorch_model.bin")
    (detr / "model.safetensors").unlink()
    with pytest.raises(InputError, match="has no safetensors weights"):
        copy_detector(str(detr), KNOWN, tmp_path / "model")


def test_custom_code_is_not_executed(detr, tmp_path):
    (detr / "custom.py").write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForObjectDetection": "custom.Model"}
    (detr / "config.json").write_text(json.dumps({"model_type": "custom", "auto_map": auto_map}))
    with pytest.raises(InputError, match="without remote code"):
        copy_detector(str(detr), KNOWN, tmp_path / "model")
    assert not (tmp_path / "executed").exists()


def test_missing_weights_are_not_initialized_randomly(detr, tmp_path):
    weights = safetensors.torch.load_file(detr / "model.safetensors")
    del weights["class_labels_classifier.weight"]
    safetensors.torch.save_file(weights, detr / "model.safetensors", {"format": "pt"})
    with pytest.raises(InputError, match="lacks 1 of the detector's weights"):
        copy_detector(str(detr), KNOWN, tmp_path / "model")


def test_invalid_request_is_explained(detr, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"none of the dataset's classes \(cat\).*zebra"):
        copy_detector(str(detr), ["cat"], tmp_path / "model")
    with pytest.raises(InputError, match="must be hf://NAME or an existing directory"):
        copy_detector("r50", KNOWN, tmp_path / "model")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"extra \[huggingface\]"):
        copy_detector(str(detr), KNOWN, tmp_path / "model")
