from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

from ffs_mmdet.evaluation import detections
from ffs_mmdet.evaluation.calibration import fit_calibration
from ffs_mmdet.evaluation.protocols import evaluate
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from ffs_mmdet.utils.errors import InputError, NothingToScoreError

BOX = (0, 0, 10, 10)


def write_file(path, rows, label=0):
    """An image of a cat for each row of exp(logits), with one box on it."""

    def make_image(row):
        logits = np.log(np.array(row, float).reshape(-1, 3))
        columns = {
            "box": np.tile(np.float32(BOX), (len(logits), 1)),
            "label": np.full(len(logits), label),
            "confidence": softmax(logits, axis=1)[:, label],
            "logits": logits,
            "feature": np.ones((len(logits), 2)),
        }
        return ImageRecord(
            Path("directory/a.jpg"), (Annotation("cat", BOX), Annotation("yak", BOX, True))
        ), BoxPredictions.from_columns(columns)

    detections.write_detections(
        path, detections.Metadata(["cat", "dog"], "m", path.stem), map(make_image, rows)
    )
    return detections.Detections(path)


@pytest.fixture
def inliers(tmp_path):
    """Confidences of 0.8 and 0.6, and sums of 9 and 7."""
    return write_file(tmp_path / "known.arrow", [[8, 1, 1], [6, 1, 3]])


def test_protocol_a_thresholds_objectness_and_b_keeps_all_boxes(inliers, tmp_path):
    # Boxes called "dog" at a low confidence; the first two RoIs are confident of "cat".
    outliers = write_file(tmp_path / "far.arrow", [[7, 1, 2], [4, 1, 1], [1, 1, 8], []], label=1)
    a, b = (evaluate(inliers, [outliers], protocol=protocol) for protocol in "AB")
    assert (a["map"], a["confidence_cut"]) == pytest.approx((100, 0.6))
    actual = a["outliers"]["far"]
    assert (actual["images"], actual["boxes"], actual["fpr95"], actual["auroc"]) == (4, 2, 50, 75)
    assert actual["xi"] == pytest.approx(-np.log(7))
    assert b["outliers"]["far"]["fpr95"] == pytest.approx(100 / 3)


def test_confidence_threshold_can_be_given(inliers, tmp_path):
    other = write_file(tmp_path / "other.arrow", [[7, 1, 2]])
    result = evaluate(inliers, [other], confidence_cut=0.7)
    assert (result["confidence_cut"], result["inliers"]["boxes"]) == (0.7, 1)


@pytest.mark.parametrize(
    ("rows", "cause"), [([[]], "found none"), ([[1, 1, 8]], "confidence threshold")]
)
def test_no_outlier_boxes_is_an_error(inliers, tmp_path, rows, cause):
    with pytest.raises(NothingToScoreError, match=f"far has no outlier boxes.*{cause}"):
        evaluate(inliers, [write_file(tmp_path / "far.arrow", rows)])


@pytest.mark.parametrize("protocol", "AB")
def test_no_inlier_boxes_is_an_error(inliers, tmp_path, protocol):
    with pytest.raises(NothingToScoreError, match="no inlier"):
        evaluate(write_file(tmp_path / "none.arrow", [[]]), [inliers], protocol=protocol)


def test_the_file_keeps_empty_images_unknown_objects_and_extra_columns(tmp_path):
    actual = write_file(tmp_path / "a.arrow", [[], [1, 1, 1], []])
    assert actual.file_names == ["directory/a.jpg"] * 3
    assert actual.read_boxes().image_index.tolist() == [1]
    assert actual.read_boxes().columns["feature"].tolist() == [[1, 1]]
    objects = {
        name: column[:2].tolist() for name, column in vars(actual.read_ground_truth()).items()
    }
    assert (objects["label"], objects["name"], objects["crowd"]) == (
        [0, -1],
        ["cat", "yak"],
        [0, 1],
    )


def test_a_damaged_or_newer_file_is_named(inliers, tmp_path, monkeypatch):
    (tmp_path / "truncated.arrow").write_bytes(inliers.path.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"truncated\.arrow: damaged"):
        detections.Detections(tmp_path / "truncated.arrow")
    monkeypatch.setattr(detections, "VERSION", 0)
    with pytest.raises(InputError, match="needs a newer"):
        detections.Detections(inliers.path)


def test_ap_interval_is_centered_despite_resampling_bias(tmp_path):
    """Sixty rare classes, each with true and false positives in random order."""
    rng, classes = np.random.default_rng(0), [str(label) for label in range(60)]

    def make_image(index):
        columns = {
            "box": np.float32([BOX]) + 50 * (rng.random() < 0.5),
            "label": np.array([index % 60]),
            "confidence": rng.random(1),
            "outlier_score": np.zeros(1),
        }
        return ImageRecord(
            Path("a.jpg"), (Annotation(classes[index % 60], BOX),)
        ), BoxPredictions.from_columns(columns)

    metadata = detections.Metadata(classes, "m", "rare")
    detections.write_detections(tmp_path / "a.arrow", metadata, map(make_image, range(600)))
    result = evaluate(detections.Detections(tmp_path / "a.arrow"))
    assert np.mean(result["intervals"]["ap50"]) == pytest.approx(result["ap50"], abs=0.5)


@pytest.mark.parametrize("confidence", [0.46157852, 0.1, 0.99999])
def test_confidence_threshold_never_excludes_every_box(confidence, tmp_path):
    rows = [[confidence, 1e-9, 1 - confidence]] * 3
    files = [write_file(tmp_path / f"{name}.arrow", rows) for name in ("known", "far")]
    result = evaluate(files[0], files[1:])
    assert result["confidence_cut"] == pytest.approx(confidence, rel=1e-6)
    assert result["inliers"]["boxes"] == fit_calibration(files[0]).boxes == 3


def test_given_confidence_threshold_applies_to_mixed_sets(inliers, tmp_path):
    boxes = next(inliers.read_boxes().group_by_image())
    image = ImageRecord(Path("a.jpg"), (Annotation("yak", BOX),))
    metadata = detections.Metadata(["cat", "dog"], "m", "both", "mixed")
    mixed = detections.write_detections(tmp_path / "mixed.arrow", metadata, [(image, boxes)])
    result = evaluate(inliers, [mixed], confidence_cut=0.7)
    assert result["mixed"]["both"]["calibration"]["confidence_cut"] == 0.7


def test_500_perfect_boxes_in_one_image_give_full_map(tmp_path):
    corners = np.float32([(20 * index, 0, 20 * index + 10, 10) for index in range(500)])
    image = ImageRecord(Path("a.jpg"), tuple(Annotation("cat", tuple(box)) for box in corners))
    boxes = BoxPredictions(
        box=corners,
        label=np.zeros(500, int),
        confidence=np.ones(500),
        columns={"outlier_score": np.zeros(500)},
    )
    metadata = detections.Metadata(["cat"], "m", "dense")
    file = detections.write_detections(tmp_path / "a.arrow", metadata, [(image, boxes)])
    assert evaluate(file)["map"] == 100


def test_intervals_of_perfect_separation_have_the_exact_binomial_width(tmp_path):
    known = write_file(tmp_path / "known.arrow", [[80, 1, 1]] * 46)
    far = write_file(tmp_path / "far.arrow", [[8, 1e-3, 1e-3]] * 46)
    intervals = evaluate(known, [far])["outliers"]["far"]["intervals"]
    upper_bound = 100 * binomtest(0, 46).proportion_ci().high
    assert intervals["fpr95"] == pytest.approx([0, upper_bound])
    assert intervals["auroc"] == pytest.approx([100 - upper_bound, 100])
