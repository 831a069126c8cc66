"""Needs FFS_DETECTRON2: the directory of an environment with Detectron2."""

import os
import subprocess
from pathlib import Path

import matplotlib.cbook
import numpy as np
import pytest
import torch

from benchmarks.profile import ROOT
from benchmarks.speed.harness import ensure_detectron2_python
from ffs_mmdet.api import import_checkpoint
from ffs_mmdet.datasets.image_io import read_rgb
from ffs_mmdet.inference.predictor import Predictor
from ffs_mmdet.storage.model_directory import read_model


@pytest.mark.skipif("FFS_DETECTRON2" not in os.environ, reason="needs Detectron2")
@pytest.mark.parametrize("backbone", ["r50", "regnetx"])
def test_same_boxes_and_logits_from_the_image_file(backbone, tmp_path):
    image_path = Path(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
    script = ["-m", "tests.external.detectron2_side", backbone, image_path, tmp_path]
    subprocess.run([ensure_detectron2_python(), *script], cwd=ROOT, check=True)
    import_checkpoint(tmp_path / "model_final.pth", tmp_path / "model")
    model = read_model(tmp_path / "model")
    (boxes,) = Predictor(model).backend.predict_boxes([read_rgb(image_path)])
    actual = boxes[~boxes.proposal].to_columns()
    expected = {
        name: values.numpy() for name, values in torch.load(tmp_path / "detections.pth").items()
    }
    assert len(actual["box"]) == len(expected["box"]) > 50
    # Boxes of nearly equal confidence may be in a different order.
    distances = np.abs(actual["box"][:, None] - expected["box"]).max(axis=2)
    matched_indices = (distances + (actual["label"][:, None] != expected["label"])).argmin(axis=0)
    for name in ("box", "logits", "label"):
        print(backbone, name, np.abs(actual[name][matched_indices] - expected[name]).max())
        np.testing.assert_allclose(actual[name][matched_indices], expected[name], rtol=0, atol=1e-3)
