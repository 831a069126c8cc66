"""Synthesis never reads a value back from the device, nor mixes devices.

Meta tensors have no data, so `item`, `nonzero` and a branch on a value raise on them, and so does
an operation with a tensor that was left on the CPU.
"""

import pytest
import torch
from mmdet.registry import MODELS

from ffs_mmdet.models.outlier_losses import OutlierLoss
from ffs_mmdet.models.synthesizer import OutlierSynthesizer
from tests.training import list_registered_subclasses

SYNTHESIZERS = {name: {"type": name} for name in list_registered_subclasses(OutlierSynthesizer)}
SYNTHESIZERS["projection"] = {"type": "FlowSynthesizer", "sampler": {"type": "ProjectionSampler"}}


@pytest.mark.parametrize("config", SYNTHESIZERS.values(), ids=SYNTHESIZERS)
def test_synthesis_is_data_independent(config):
    synthesizer = MODELS.build({**config, "feature_dim": 8, "num_classes": 3}).to("meta")
    features = torch.empty(5, 8, device="meta")
    labels = torch.empty(5, dtype=torch.long, device="meta")
    logged = synthesizer.observe(features, labels)
    outliers = synthesizer.synthesize(features, labels, None)
    assert outliers.shape[1:] == (8,)
    assert all(value.is_meta for value in (logged | synthesizer.statistics()).values())


@pytest.mark.parametrize("name", sorted(set(list_registered_subclasses(OutlierLoss))))
def test_outlier_loss_is_data_independent(name):
    loss = MODELS.build({"type": name, "num_classes": 3}).to("meta")
    assert loss(torch.empty(5, 4, device="meta"), torch.empty(2, 4, device="meta")).shape == ()
