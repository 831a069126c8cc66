import numpy as np
import pytest

from ffs_mmdet.evaluation.grouping import group_descriptors
from ffs_mmdet.scores.base import normalize_rows


@pytest.mark.parametrize("shared_offset", [0, 5])
def test_planted_groups_are_found_at_any_scale_and_ranked_by_size(shared_offset):
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(30, 128)) + shared_offset
    labels = [3, 0, 1, 1, 2, 2, 2, 0, 4]
    descriptors = normalize_rows(centers[labels] + 0.3 * generator.normal(size=(len(labels), 128)))
    groups = group_descriptors(descriptors, normalize_rows(centers[5:]))
    assert groups.tolist() == [0, 2, 3, 3, 1, 1, 1, 2, 0]


@pytest.mark.parametrize(("row_count", "expected"), [(1, [0]), (3, [1, 1, 1])])
def test_identical_rows(row_count, expected):
    descriptors = normalize_rows(np.ones((row_count, 7)))
    assert group_descriptors(descriptors, descriptors).tolist() == expected


def test_views_of_one_object_form_one_group():
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(30, 128))
    descriptors = normalize_rows(centers[0] + 0.3 * generator.normal(size=(40, 128)))
    assert set(group_descriptors(descriptors, normalize_rows(centers[1:]))) == {1}


def test_similar_classes_far_from_the_references_stay_apart():
    generator = np.random.default_rng(0)
    centers = generator.normal(size=(4, 128)) + 1.2
    descriptors = normalize_rows(centers.repeat(3, axis=0) + 0.2 * generator.normal(size=(12, 128)))
    groups = group_descriptors(descriptors, normalize_rows(generator.normal(size=(30, 128))))
    assert groups.tolist() == np.repeat([1, 2, 3, 4], 3).tolist()
