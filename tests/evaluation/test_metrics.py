import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from ffs_mmdet.evaluation.average_precision import PrecisionRecall
from ffs_mmdet.evaluation.bootstrap import draw_image_weights
from ffs_mmdet.evaluation.ood_metrics import ScoreSamples, compute_ood_metrics, resample_ood_metrics
from ffs_mmdet.utils.errors import InputError, NothingToScoreError
from tests.oracles import run_coco_evaluation, write_as_coco, write_random_detections

scores = st.lists(st.integers(-15, 15), min_size=1, max_size=80).map(np.array)


@given(scores, scores)
@settings(derandomize=True, deadline=None, database=None)
def test_ood_metrics_match_scikit_learn(inliers, outliers):
    is_inlier = np.r_[np.ones(len(inliers)), np.zeros(len(outliers))]
    confidence = -np.r_[inliers, outliers]
    curve = metrics.roc_curve(is_inlier, confidence, drop_intermediate=False)
    false_rate, recall, thresholds = (values[curve[1].argmax() : 0 : -1] for values in curve)
    nearest = np.abs(recall - 0.95).round(12).argmin()
    assert compute_ood_metrics(inliers, outliers) == pytest.approx(
        {
            "fpr95": false_rate[nearest],
            "auroc": metrics.roc_auc_score(is_inlier, confidence),
            "aupr": metrics.average_precision_score(is_inlier, confidence),
            "xi": -thresholds[nearest],
        }
    )


def test_empty_set_or_nan_is_an_error():
    with pytest.raises(NothingToScoreError, match="no outlier boxes"):
        compute_ood_metrics(np.ones(3), np.ones(0))
    with pytest.raises(NothingToScoreError, match="no inlier boxes"):
        compute_ood_metrics(np.ones(0), np.ones(3))
    with pytest.raises(InputError, match="not finite"):
        compute_ood_metrics(np.ones(3), np.array([np.nan]))


@pytest.mark.parametrize(
    ("seed", "classes", "boxes", "ties"), [(0, 3, 12, False), (1, 40, 6, True), (2, 1, 130, True)]
)
def test_map_and_confidence_threshold_match_pycocotools(seed, classes, boxes, ties, tmp_path):
    options = {"images": 30, "classes": classes, "boxes": boxes, "seed": seed, "ties": ties}
    file = write_random_detections(tmp_path / "found.arrow", **options)
    actual = PrecisionRecall(file.read_boxes(), file.read_ground_truth(), classes)
    expected = run_coco_evaluation(*write_as_coco(file, tmp_path))
    assert actual.ap_by_threshold.mean() == pytest.approx(expected.stats[0])
    assert actual.ap_by_threshold[[0, 5]] == pytest.approx(expected.stats[1:3])

    precision, confidence = (
        expected.eval[key][..., 0, 2].mean(0) for key in ("precision", "scores")
    )
    recall = expected.params.recThrs[:, None]
    f1 = 2 * precision * recall / (precision + recall + 1e-300)
    thresholds = confidence[f1.argmax(axis=0), range(classes)][precision[0] >= 0]
    assert actual.compute_best_f1_threshold() == pytest.approx(thresholds[thresholds > 0].mean())


def repeat_images(boxes, counts):
    """Return the rows of a dataset that contains each image `counts` times."""
    indices = np.repeat(np.arange(len(counts)), counts.astype(int))
    return boxes.stack_images([boxes[boxes.image_index == index] for index in indices])


def test_resample_equals_a_dataset_with_repeated_images(tmp_path):
    file = write_random_detections(tmp_path / "a.arrow", images=40, classes=3, boxes=10, seed=0)
    boxes, objects = file.read_boxes(), file.read_ground_truth()
    weights, logits = draw_image_weights(40, 0)[:, :3], boxes.columns["logits"]
    average_precisions = PrecisionRecall(boxes, objects, 3).resample(weights)
    resampled = resample_ood_metrics(
        ScoreSamples(logits[:, 0], boxes.image_index, weights),
        ScoreSamples(logits[:, 1] + 1, boxes.image_index, weights),
    )
    for index, counts in enumerate(weights.T):
        repeated = repeat_images(boxes, counts)
        expected = PrecisionRecall(repeated, repeat_images(objects, counts), 3).ap_by_threshold
        assert average_precisions[:, index] == pytest.approx(expected, abs=2e-3)
        logits = repeated.columns["logits"]
        expected = compute_ood_metrics(logits[:, 0], logits[:, 1] + 1)
        assert all(resampled[name][index] == pytest.approx(expected[name]) for name in resampled)


_FOUR_MILLION_BOXES = """
import pathlib, re, sys
from ffs_mmdet.evaluation.protocols import evaluate
from tests.oracles import write_random_detections as write
directory = pathlib.Path(sys.argv[1])
known = write(directory / "a.arrow", images=46_700, classes=20, boxes=100, seed=0)
unknown = write(directory / "b.arrow", images=2_000, classes=20, boxes=100, seed=1)
print(evaluate(known, [unknown], protocol="B")["inliers"]["boxes"], "torch" in sys.modules)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_four_million_boxes_take_under_2_gb_and_no_torch(tmp_path, pytestconfig):
    command = [sys.executable, "-c", _FOUR_MILLION_BOXES, tmp_path]
    boxes, torch, kilobytes = subprocess.check_output(command, cwd=pytestconfig.rootpath).split()
    assert int(boxes) >= 4_000_000
    assert torch == b"False"
    assert int(kilobytes) * 1024 < 2e9
