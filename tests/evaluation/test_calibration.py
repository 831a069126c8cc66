import numpy as np
import pytest

from ffs_mmdet.evaluation.calibration import compute_score_threshold
from ffs_mmdet.evaluation.matching import find_boxes_on_unknown_objects
from ffs_mmdet.structures.boxes import Boxes, GroundTruth


@pytest.mark.parametrize("boxes", [19, 79, 399])
def test_new_boxes_are_accepted_at_the_rate_even_from_few(boxes):
    """A uniform score is its own acceptance rate."""
    samples = np.random.default_rng(0).random((4000, boxes))
    assert np.mean([compute_score_threshold(scores, 0.95) for scores in samples]) == pytest.approx(
        0.95, abs=0.003
    )


def test_box_is_an_outlier_if_its_best_matching_object_is_unknown():
    objects = GroundTruth(
        image_index=np.array([0, 0, 1]),
        box=np.array([[0, 0, 10, 10], [0, 0, 10, 14], [0, 0, 10, 10]], float),
        label=np.array([0, -1, 0]),
        name=np.array(["cat", "yak", "cat"]),
        crowd=np.zeros(3, bool),
    )
    boxes = Boxes(
        image_index=np.array([0, 0, 0, 1]),
        box=np.array([[0, 0, 10, 11], [0, 0, 10, 13], [0, 9, 10, 14], [0, 0, 10, 14]], float),
        label=np.zeros(4, int),
    )
    assert find_boxes_on_unknown_objects(boxes, objects).tolist() == [False, True, False, False]


@pytest.mark.parametrize(("count", "acceptance"), [(39, 0.95), (59, 0.95), (20, 0.9), (199, 0.99)])
def test_few_boxes_rarely_double_the_rejected_fraction(count, acceptance):
    """A threshold on uniform scores is the fraction that it accepts."""
    samples = np.random.default_rng(0).random((3000, count))
    accepted = np.array([compute_score_threshold(scores, acceptance) for scores in samples])
    assert np.mean(1 - accepted > 2 * (1 - acceptance)) <= 0.05
