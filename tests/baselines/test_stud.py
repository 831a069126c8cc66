import math

import pytest
import torch
from mmdet.registry import DATASETS
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from ffs_baselines.stud.distillation import (
    compute_dissimilarity_weights,
    select_by_energy_percentile,
    select_candidates,
)
from ffs_mmdet.utils.errors import InputError
from tests.training import make_demo_config


def build_clip_set(**options):
    init_default_scope("mmdet")
    return DATASETS.build({**make_demo_config("stud").train_dataloader.dataset, **options})


@pytest.mark.parametrize(
    ("options", "key", "allowed"),
    [
        ({"frame_range": 2}, 11, {9, 10, 12, 13}),
        ({"frame_range": 9, "interval": 3}, 8, {11, 14}),
        ({"frame_range": 9, "interval": 9}, 8, {8}),
    ],
)
def test_references_lie_in_the_key_frames_video_and_range(options, key, allowed):
    dataset = build_clip_set(**options)
    draws = [dataset.choose_references(key) for _ in range(60)]
    assert {frame for draw in draws for frame in draw} == allowed
    assert all(len(draw) == 3 and len(set(draw)) == min(3, len(allowed)) for draw in draws)


def test_frames_of_a_clip_are_flipped_together():
    dataset = build_clip_set()
    flips = {tuple(frame["data_samples"].flip for frame in dataset[i]) for i in range(40)}
    assert flips == {(False,) * 4, (True,) * 4}


def test_still_images_are_refused():
    with pytest.raises(InputError, match="not a video frame"):
        build_clip_set(sources=["@scenes:val"])


@pytest.mark.parametrize(("count", "expected"), [(1, []), (3, []), (5, [2]), (10, [5, 4])])
def test_energy_band_selects_by_rank(count, expected):
    assert select_by_energy_percentile(torch.arange(count).float(), (0.4, 0.6)).tolist() == expected


def test_most_distant_reference_has_largest_weight():
    weights = compute_dissimilarity_weights(
        torch.tensor([[1.0, 0]]), torch.tensor([[1.0, 0], [1, 4]]), 1 / 16
    )
    assert weights[0].tolist() == pytest.approx([1 / (1 + math.e), math.e / (1 + math.e)])


@pytest.mark.parametrize(("object_count", "expected"), [(5, 10), (6, 6)])
def test_nms_applies_only_if_more_than_five_candidates_survive(object_count, expected):
    objects = torch.tensor([[20.0 * i, 0, 20 * i + 10, 10] for i in range(object_count)])
    scores = torch.tensor([0.21] * object_count + [0.19] * object_count)
    proposals = InstanceData(bboxes=torch.cat([objects + 1, objects + 500]), scores=scores)
    actual = select_candidates(objects, proposals, 0.2)
    assert len(actual) == expected
    assert torch.equal(actual[:object_count], objects)
