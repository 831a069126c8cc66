"""The GPU's speed-ups against MMDetection's loops, on the available device."""

import pytest
import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch.nn.utils.rnn import pad_sequence

from ffs_mmdet.acceleration import proposals, sampling
from tests.acceleration.detectors import (
    assert_close,
    build_accelerated,
    build_reference,
    enable_only,
    make_irregular_batch,
    make_narrow_config,
)
from tests.training import DEVICE, compute_losses


def make_random_boxes(*shape, spread=60):
    corners = torch.randint(spread, (*shape, 2)).float()
    return torch.cat([corners, corners + torch.randint(5, 40, corners.shape)], dim=-1).to(DEVICE)


def pad_rows(rows):
    masks = [torch.ones(len(image_rows), dtype=torch.bool, device=DEVICE) for image_rows in rows]
    return pad_sequence(rows, batch_first=True), pad_sequence(masks, batch_first=True)


@pytest.mark.parametrize("low_quality", [True, False])
def test_sampling_keeps_mmdetections_assignment_and_counts(low_quality):
    torch.manual_seed(0)
    assigner = MaxIoUAssigner(0.5, 0.3, min_pos_iou=0.1, match_low_quality=low_quality)
    sampler = RandomSampler(num=32, pos_fraction=0.25, add_gt_as_proposals=False)
    priors, objects = (
        [make_random_boxes(n) for n in (400, 400, 20, 60)],
        [make_random_boxes(n) for n in (9, 0, 2, 1)],
    )
    samples = [
        sampling.sample_priors(assigner, sampler, *pad_rows(priors), *pad_rows(objects))
        for _ in range(2)
    ]
    assert set(samples[0].prior_indices[0].tolist()) != set(samples[1].prior_indices[0].tolist())
    for image_priors, gt_boxes, prior, target, foreground, valid in zip(
        priors, objects, *samples[0], strict=True
    ):
        pair = (
            InstanceData(priors=image_priors),
            InstanceData(bboxes=gt_boxes, labels=gt_boxes[:, 0].long()),
        )
        assigned = assigner.assign(*pair)
        expected = sampler.sample(assigned, *pair)
        kinds = [2] * len(expected.pos_inds) + [1] * len(expected.neg_inds)
        assert (foreground.int() + valid).tolist() == kinds + [0] * (32 - len(kinds))
        assert torch.equal(assigned.gt_inds[prior[valid]], ((target + 1) * foreground)[valid])


def test_the_losses_are_mmdetections_when_every_box_is_sampled():
    config = make_narrow_config("r50")
    config.train_cfg.rpn.sampler.num = config.train_cfg.rcnn.sampler.num = 100_000
    reference, batch = build_reference(config, DEVICE), make_irregular_batch()
    accelerated = build_accelerated(config, reference, enable_only("whole_batch"), True)
    assert accelerated.has_static_step
    losses, expected_losses = (
        model.parse_losses(compute_losses(model.train(), batch))[1]
        for model in (accelerated, reference)
    )
    for name, expected in expected_losses.items():
        assert_close(losses[name], expected)


@pytest.mark.parametrize("max_count", [10, 1000])
def test_batched_suppression_matches_greedy_nms(max_count):
    torch.manual_seed(0)
    sizes, settings = [200, 90, 1], ConfigDict(max_per_img=max_count, nms={"iou_threshold": 0.301})
    boxes = make_random_boxes(3, sum(sizes))
    # A chain in which each box suppresses the next takes one iteration per box.
    boxes[0, :200] = torch.tensor([0, 0, 10, 10]) + 4 * torch.arange(200)[:, None] * torch.tensor(
        [1, 0, 1, 0]
    )
    logits = torch.cat([torch.randn(3, n).sort(descending=True).values for n in sizes], dim=1)
    valid_mask = torch.rand_like(logits) > torch.tensor([[-1], [0.2], [1]])
    arguments = (boxes, logits.to(DEVICE), valid_mask.to(DEVICE), sizes, settings)
    expected = [indices.tolist() for indices in proposals.suppress_per_image(*arguments)]
    assert [indices.tolist() for indices in proposals.suppress_batched(*arguments)] == expected
    padded = proposals.suppress_padded(
        proposals.Candidates(*arguments[:4]), ConfigDict(settings, max_per_img=1000), iterations=4
    )
    for indices, mask, kept in zip(*padded, expected, strict=True):
        assert set(kept) <= set(indices[mask].tolist())
