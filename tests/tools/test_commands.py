import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.profile import ROOT
from ffs_mmdet.datasets.synthetic import ensure_generated
from ffs_mmdet.storage.model_directory import read_model

pytestmark = pytest.mark.xdist_group("trained")
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def run_command(*command, cwd=None):
    environment = {**os.environ, "PATH": PATH}
    return subprocess.run(command, capture_output=True, text=True, env=environment, cwd=cwd)


def test_ffs_evaluate_and_mim_test_agree(ffs_work_dir, tmp_path):
    data = ["--inliers", ensure_generated("scenes"), "--outliers", "@unknown-shapes"]
    images = ensure_generated("unknown-shapes") / "val"
    process = run_command("ffs", "evaluate", ffs_work_dir, *data, "--outliers", images, "--json")
    result = json.loads(process.stdout)
    assert process.stderr.splitlines()[-1].startswith("Detecting")
    assert result["ap50"] > 50
    labeled, unlabeled = result["outliers"]["unknown-shapes"], result["outliers"]["val"]
    assert (labeled["images"], labeled["fpr95"]) == (128, unlabeled["fpr95"])
    assert labeled["intervals"]["auroc"][0] < labeled["auroc"] < labeled["intervals"]["auroc"][1]

    config = ROOT / "configs/ffs/ffs_tiny_demo.py"
    mim_process = run_command(
        "mim", "test", "ffs_mmdet", config, "--checkpoint", ffs_work_dir, cwd=tmp_path
    )
    logged = float(mim_process.stdout.split("ffs/unknown-shapes/auroc: ")[1].split()[0])
    assert logged == pytest.approx(labeled["auroc"], abs=1)
    assert (tmp_path / "work_dirs/ffs_tiny_demo/detections/inliers.arrow").exists()


def test_mim_trains_a_packaged_config_by_name(tmp_path):
    options = ["--cfg-options", "train_cfg.max_iters=4", "model.roi_head.start_iter=2"]
    process = run_command("mim", "train", "ffs_mmdet", "vos_tiny_demo.py", *options, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert read_model(tmp_path / "work_dirs/vos_tiny_demo").training["iterations"] == 4


def test_bad_input_exits_with_a_message_and_no_traceback(ffs_work_dir, tmp_path):
    process = run_command(
        "ffs", "evaluate", ffs_work_dir, "--inliers", tmp_path / "voc", "--outliers", "x"
    )
    assert process.returncode == 1
    assert process.stderr.startswith(f"error: {tmp_path / 'voc'}: is missing")
    assert "JPEGImages" in process.stderr


def test_cli_import_loads_no_numerical_library():
    code = "import sys, ffs_mmdet.cli; print({'torch', 'numpy', 'mmdet'} & set(sys.modules))"
    assert run_command("python", "-c", code).stdout == "set()\n"


def test_ffs_loads_mmdetection_without_its_optional_dependencies():
    code = """
import sys
from ffs_mmdet.tools.process import defer_unused_imports
defer_unused_imports()
import ffs_mmdet.plugin
unused = {"FrEIA", "scipy.stats", "sklearn", "torch.distributed.fsdp", "transformers"}
print(unused & set(sys.modules))
import sklearn
"""
    assert run_command("python", "-c", code).stdout == "set()\n"
