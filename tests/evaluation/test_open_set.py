"""Cases with known answers. Label 0 is a cat, 1 a dog, and -1 unknown."""

import statistics
from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from ffs_mmdet.evaluation import detections
from ffs_mmdet.evaluation.calibration import Calibration, read_detection_thresholds
from ffs_mmdet.evaluation.open_set import OpenSetMatches, compute_open_set_metrics, evaluate_mixed
from ffs_mmdet.evaluation.postprocessing import (
    DetectionThresholds,
    find_duplicate_unknowns,
    flag_unknown,
    select_detections,
)
from ffs_mmdet.evaluation.protocols import ScoredSet
from ffs_mmdet.structures.boxes import BoxPredictions, FlaggedBoxes, GroundTruth, ScoredBoxes
from ffs_mmdet.structures.datasets import Annotation, ImageRecord
from ffs_mmdet.utils.errors import NothingToScoreError
from ffs_mmdet.visualization.gallery import select_worst_mistakes


def box_at(position, height=10):
    return (20 * position, 0, 20 * position + 10, height)


def to_columns(names, rows):
    return dict(zip(names.split(), map(np.array, zip(*rows, strict=True)), strict=True))


def make_matches(objects, boxes):
    """The outlier score is minus the confidence, and the objects are named in order."""
    columns = to_columns("image_index box label confidence unknown proposal", boxes)
    scores = {"outlier_score": -columns["confidence"], "objectness": columns["confidence"]}
    names = np.resize(np.array(["cat", "yak", "elk", "herd", "cat", "gnu"], object), len(objects))
    return OpenSetMatches(
        FlaggedBoxes(**columns, **scores),
        GroundTruth(**to_columns("image_index box label crowd", objects), name=names),
    )


def compute_metrics(matches, weights=(1, 1)):
    metrics = compute_open_set_metrics(matches, np.array(weights, float)[:, None])
    return {name: values[0] for name, values in metrics.items()}


@pytest.fixture
def case():
    objects = [
        (0, box_at(0), 0, False),
        (0, box_at(1), -1, False),
        (0, box_at(2), -1, False),
        (0, (100, 0, 200, 100), -1, True),
        (0, box_at(3), 0, False),
        (1, box_at(0), -1, False),
    ]
    boxes = [
        (0, box_at(0), 0, 0.9, False, False),  # a cat, found
        (0, box_at(1), 0, 0.8, False, False),  # an unknown object called a cat
        (0, box_at(1), 1, 0.7, False, False),  # and a dog
        (0, box_at(1), 0, 0.6, True, False),  # and unknown: a true positive
        (0, box_at(1), 0, 0.6, True, False),  # its tied duplicate: removed by NMS
        (0, box_at(6), 0, 0.95, True, False),  # unknown in an unknown crowd: ignored
        (0, box_at(6), 0, 0.5, False, False),  # a cat there: no open-set error
        (0, box_at(2, height=5), 0, 0.55, True, False),  # an IoU of exactly 0.5: a false positive
        (0, box_at(3), 0, 0.52, True, False),  # a cat, rejected: a false positive
        (1, box_at(0), 0, 0.1, True, True),  # a proposal: a true positive
        (1, box_at(0), 0, 0.85, False, False),  # that object called a cat
    ]
    return make_matches(objects, boxes)


def test_duplicates_ties_and_crowds(case):
    assert compute_metrics(case) == pytest.approx(
        {
            "a_ose": 3,
            "a_ose_beside_known": 2,
            "n_ose": 3 / 3,
            "wilderness_impact": 0,  # recall stays at 0.5 from the first cat on
            "unknown_recall": 2 / 3,
            "unknown_recall_without_proposals": 1 / 3,
            "unknown_precision": 2 / 4,
            "unknown_f1": statistics.harmonic_mean([2 / 3, 2 / 4]),
            "unknown_ap": (1 + 2 / 4) / 3,
            "known_accepted": 1 / 2,
        }
    )


def test_resample_weights_each_image(case):
    twice = compute_metrics(case, (1, 2))
    assert (twice["a_ose"], twice["unknown_recall"]) == (4, 3 / 4)
    assert twice["unknown_ap"] == pytest.approx((1 + 2 * 3 / 5) / 4)
    assert np.isnan(compute_metrics(case, (0, 1))["known_accepted"])


def test_wilderness_impact_stops_at_the_recall_nearest_to_80_percent():
    objects = [(0, box_at(i), 0, False) for i in range(5)]
    objects += [
        (0, box_at(5), 1, False),
        (0, box_at(6), -1, False),
        (0, (200, 0, 300, 99), 0, True),
    ]
    # TP, TP, unknown object, crowd, TP, duplicate, TP: 1 in 6. The later boxes do not count.
    cats = [
        (0, box_at(p), 0, 0.9 - i / 100, False, False)
        for i, p in enumerate([0, 1, 6, 11, 2, 2, 3, 6, 4])
    ]
    dogs = [(0, box_at(6), 1, 0.9, False, False), (0, box_at(5), 1, 0.9, False, False)]  # 1 in 2
    assert compute_metrics(make_matches(objects, cats + dogs), [1])["wilderness_impact"] == 2 / 8


def test_gallery_takes_one_box_per_image_and_the_worst_first(case):
    mistakes_by_kind = select_worst_mistakes(case, ["cat", "dog"])
    assert [[item.caption for item in mistakes] for mistakes in mistakes_by_kind.values()] == [
        ["cat (label: gnu)", "cat (label: yak)"],
        ["unknown (label: cat)"],
        ["unknown (label: -)"],
        ["elk"],
    ]


def test_proposal_is_reported_if_confident_unsuppressed_and_outlying():
    rows = [
        ((0, 0, 40, 40), 0.9, 0.9, False, 0),
        ((50, 0, 60, 10), 0.2, 0.9, False, 9),  # below the threshold, so it suppresses nothing
        ((5, 5, 15, 15), 0.1, 0.99, True, 9),  # a part of the first
        ((0, 0, 80, 80), 0.1, 0.99, True, 9),  # around it
        ((51, 0, 61, 10), 0.1, 0.9, True, 9),  # suppressed by the next, which is better
        ((50, 0, 60, 10), 0.1, 0.95, True, 9),
        ((70, 0, 80, 10), 0.1, 0.7, True, 9),  # not confident
        ((90, 0, 99, 10), 0.1, 0.9, True, 0),  # looks known
    ]
    columns = to_columns("box confidence rpn_score proposal outlier_score", rows)
    extra_columns = {"rpn_score": columns.pop("rpn_score"), "row": np.arange(8)}
    boxes = ScoredBoxes(
        **columns, label=np.zeros(8), objectness=columns["confidence"], columns=extra_columns
    )
    flagged = flag_unknown(boxes[select_detections(boxes, DetectionThresholds(0.5, 0.8))], 5)
    assert (flagged.columns["row"].tolist(), flagged.unknown.tolist()) == ([0, 5], [False, True])
    assert np.flatnonzero(select_detections(boxes, DetectionThresholds(0.5, None))).tolist() == [0]


def test_proposals_with_a_quality_may_lie_inside_known_objects():
    rows = [
        ((0, 0, 40, 40), 0.9, 0.9, False),
        ((5, 5, 15, 15), 0.1, 0.8, True),  # on the first
        ((0, 0, 40, 30), 0.1, 0.8, True),  # the first again
    ]
    columns = to_columns("box confidence rpn_score proposal", rows)
    rpn_scores = columns.pop("rpn_score")
    boxes = BoxPredictions(**columns, label=np.zeros(3), columns={"rpn_score": rpn_scores})
    thresholds = DetectionThresholds(0.5, 0.6)
    assert select_detections(boxes, thresholds).tolist() == [True, False, False]
    boxes = boxes.add_columns({"quality": rpn_scores})
    assert select_detections(boxes, thresholds).tolist() == [True, True, False]


def write_file(directory, images, score_columns=("rpn_score",)):
    """An image is its objects, and rows of position, confidence, score, RPN score and proposal."""

    def make_image(objects, rows):
        positions, confidence, scores, rpn_scores, proposal = np.reshape(rows, (-1, 5)).T
        return ImageRecord(Path("a.jpg"), objects), BoxPredictions(
            box=np.float32([box_at(position) for position in positions]).reshape(-1, 4),
            label=np.zeros(len(rows), int),
            confidence=confidence,
            proposal=proposal.astype(bool),
            columns={"outlier_score": scores, **dict.fromkeys(score_columns, rpn_scores)},
        )

    metadata = detections.Metadata(["cat"], "m", "data", "mixed")
    predictions = (make_image(*image) for image in images)
    return detections.write_detections(directory / "a.arrow", metadata, predictions)


def test_rejecting_a_known_object_costs_map(tmp_path):
    objects = (
        Annotation("cat", box_at(0)),
        Annotation("cat", box_at(1)),
        Annotation("yak", box_at(2)),
    )
    file = write_file(
        tmp_path, [(objects, [(0, 0.9, 0, 1, 0), (1, 0.8, 9, 1, 0), (2, 0.7, 9, 1, 0)])]
    )
    result = evaluate_mixed(file, Calibration(0.5, 5, 0.95, 1, 1))
    assert (result["map_before"], result["a_ose"], result["unknown_recall"]) == (100, 0, 100)
    assert result["map_after"] == pytest.approx(100 * 51 / 101)
    assert result["intervals"]["unknown_precision"] == pytest.approx(
        [1.258, 98.742], abs=1e-3
    )  # exact, for 1 in 2


def test_undefined_metrics_are_none(tmp_path):
    calibration = Calibration(0.5, 5, 0.95, 1, 1)
    result = evaluate_mixed(
        write_file(tmp_path, [((Annotation("yak", box_at(0)),), [])]), calibration
    )
    assert (result["a_ose"], result["unknown_recall"], result["unknown_ap"]) == (0, 0, 0)
    assert result["unknown_precision"] is result["map_after"] is result["wilderness_impact"] is None
    with pytest.raises(NothingToScoreError, match="no labeled unknown object"):
        evaluate_mixed(write_file(tmp_path, [((Annotation("cat", box_at(0)),), [])]), calibration)


def test_proposal_threshold_allows_one_proposal_per_ten_inlier_images(tmp_path):
    file = write_file(tmp_path, [((), [(0, 0.1, 0, 0.6 + i / 100, 1)]) for i in range(30)])
    assert len(file.read_boxes()) == 0
    thresholds = read_detection_thresholds(file)
    assert (file.read_boxes(proposals=True).columns["rpn_score"] >= thresholds.proposal).sum() == 3


def test_proposal_threshold_allows_more_proposals_with_a_quality(tmp_path):
    images = [((), [(j, 0.1, 0, 0.6 + (4 * i + j) / 500, 1) for j in range(4)]) for i in range(30)]
    file = write_file(tmp_path, images, ("rpn_score", "quality"))
    rpn_scores = file.read_boxes(proposals=True).columns["rpn_score"]
    assert (rpn_scores >= read_detection_thresholds(file).proposal).sum() == 36


@pytest.mark.parametrize(
    ("score_columns", "expected"), [(("rpn_score",), 50), (("rpn_score", "quality"), 100)]
)
def test_a_quality_ranks_the_unknown_boxes(score_columns, expected, tmp_path):
    rows = [(1, 0.9, 9, 0.6, 0), (0, 0.6, 9, 0.8, 0)]
    file = write_file(tmp_path, [((Annotation("yak", box_at(0)),), rows)], score_columns)
    assert evaluate_mixed(file, Calibration(0.5, 5, 0.95, 1, 1))["unknown_ap"] == expected


def test_image_level_score(tmp_path):
    confident = [(0, 0.9, 1, 1, 0), (1, 0.6, 6, 1, 0), (2, 0.1, 99, 1, 0)]
    file = write_file(
        tmp_path, [((), confident), ((), [(0, 0.3, 7, 1, 0), (1, 0.2, 0, 1, 0)]), ((), [])]
    )
    first, second, empty = ScoredSet(file, None, seed=0).select_image_scores(0.5).scores
    assert (first, second) == pytest.approx(((0.9 + 3.6) / 1.5, 7))
    assert empty > 1e30


def test_nan_score_is_unknown():
    matches = make_matches([(0, box_at(0), 0, False)], [(0, box_at(0), 0, np.nan, False, False)])
    fields = {name: value for name, value in vars(matches.boxes).items() if name != "unknown"}
    flagged = flag_unknown(ScoredBoxes(**fields), threshold=5)
    assert flagged.unknown.tolist() == [True]
    assert np.isfinite(flagged.outlier_score).all()


def test_duplicate_unknown_boxes_follow_class_agnostic_nms():
    rng = np.random.default_rng(0)
    corners = rng.random((200, 2)) * 30
    corners = np.hstack([corners, corners + 10 + 20 * rng.random((200, 2))])
    rows = zip(
        np.arange(200) // 50,
        corners,
        rng.integers(3, size=200),
        rng.random(200),
        rng.random(200) < 0.7,
        strict=True,
    )
    boxes = make_matches([(0, box_at(0), 0, False)], [(*row, False) for row in rows]).boxes
    unknown = boxes[boxes.unknown]
    tensors = map(torch.tensor, (unknown.box, unknown.confidence, unknown.image_index))
    expected = np.flatnonzero(boxes.unknown)[batched_nms(*tensors, 0.5)]
    duplicate = find_duplicate_unknowns(boxes)
    assert np.flatnonzero(boxes.unknown & ~duplicate).tolist() == sorted(expected)
    assert not duplicate[~boxes.unknown].any()
