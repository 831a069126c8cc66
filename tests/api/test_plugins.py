"""The example package of the docs, installed and used through the `ffs` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.profile import ROOT
from ffs_mmdet.datasets.synthetic import KNOWN, ensure_generated
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.registry import Registry

pytestmark = pytest.mark.xdist_group("example_plugin")


@pytest.fixture
def run_ffs(example_plugin):
    def run(*arguments):
        """Return the standard output, and the names of the imported modules."""
        command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("ffs")]
        environment = {**os.environ, "PYTHONPATH": str(example_plugin)}
        process = subprocess.run(
            [*command, *arguments], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr[-2000:]
        return process.stdout, {
            line.rpartition("|")[2].strip() for line in process.stderr.splitlines()
        }

    return run


def test_plugin_method_trains_and_plugin_score_calibrates(run_ffs, tmp_path):
    options = ["--method", "noise", "--score", "margin", "--detector", "tiny", "--iterations", "60"]
    run_ffs("train", "@scenes", "--out", tmp_path / "model", *options)
    model = read_model(tmp_path / "model")
    assert model.training["final"]["loss_outlier"] > 0
    assert model.calibration.score == "margin"
    assert model.calibration.threshold <= 0


def test_plugin_backend_predicts_and_evaluates_without_torch(run_ffs, tmp_path):
    model, classes = tmp_path / "model", [f"--class={name}" for name in KNOWN]
    checkpoint = ROOT / "docs/example/shapes.json"
    run_ffs("import-checkpoint", checkpoint, "--out", model, "--backend", "threshold", *classes)
    run_ffs("calibrate", model, "@scenes", "--score=margin", "--confidence=0.5")
    data = ["--inliers", "@scenes", "--outliers", "@unknown-shapes"]
    output, modules = run_ffs(
        "evaluate", model, *data, "--score=max_logit", "--protocol=B", "--json"
    )
    result = json.loads(output)
    assert result["ap50"] > 80
    assert result["outliers"]["unknown-shapes"]["auroc"] > 70
    assert "numpy" in modules
    assert not modules & {"torch", "mmdet", "mmengine"}
    run_ffs(
        "predict", model, ensure_generated("scenes") / "val", "--out", tmp_path, "--no-drawings"
    )
    unknown = [box["unknown"] for box in json.loads((tmp_path / "predictions.json").read_text())]
    # Many scores are tied at the threshold, and those count as known.
    assert 0 < sum(unknown) / len(unknown) <= 0.05


@pytest.mark.parametrize(("name", "cause"), [("Max_Logit", "already"), ("../x", "identifier")])
def test_registry_refuses_ambiguous_and_unsafe_names(name, cause):
    with pytest.raises(InputError, match=cause):
        Registry("score", {"max_logit": object}).register(name)(object)
