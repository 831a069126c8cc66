import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlparse

import pytest
import torch
from mmdet.registry import MODELS

from benchmarks.commands import run_command
from benchmarks.profile import ROOT, TARGETS
from benchmarks.runs.configs import load_builtin_config
from ffs_mmdet.compat.checkpoints import get_weights_url
from ffs_mmdet.engine.packaged_configs import load_packaged_config
from ffs_mmdet.evaluation.average_precision import PrecisionRecall
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.storage.literal_config import to_builtin
from ffs_mmdet.utils.errors import InputError
from tests.benchmarks.profiles import copy_profile
from tests.training import METHODS


def build_tiny_options():
    model = to_builtin(load_packaged_config("tiny_demo").model)
    del model["roi_head"]["bbox_head"]["num_classes"], model["type"]
    model["roi_head"]["bbox_head"]["fc_out_channels"] = 8
    model["backbone"]["_delete_"] = True
    model["test_cfg"]["rcnn"].update(max_per_img=400)
    steps = [
        {"type": "LoadImageFromFile"},
        {"type": "Resize", "scale_factor": 0.5},
        {"type": "PackDetInputs"},
    ]
    dino = to_builtin(load_packaged_config("dino-tiny").model)
    del dino["bbox_head"]["type"]
    dino["backbone"]["_delete_"], dino["num_queries"] = True, 8
    shared = {
        "train_dataloader": {"total_batch_size": 4, "dataset": {"pipeline": steps}},
        "test_dataloader": {"dataset": {"pipeline": steps}},
        "log_level": "ERROR",
    }
    by_method = {name: {"model": model} for name in METHODS}
    return {"all": shared, **by_method, "dino": {"model": dino}, "dbea_dino": {"model": dino}}


def cache_old_format_weights(setup, torch_home):
    """Put random weights where torch hub caches the setup's pretrained backbone."""
    config = load_builtin_config("ffs", setup).model.backbone
    url = get_weights_url(config.pop("init_cfg")["checkpoint"])
    path = torch_home / "hub/checkpoints" / Path(urlparse(url).path).name
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.save(MODELS.build(config).state_dict(), path, _use_new_zipfile_serialization=False)


@pytest.mark.slow
def test_real_paper_config_runs_on_two_ranks(native_root, tmp_path):
    cache_old_format_weights("regnetx_voc", tmp_path / "torch")
    # Fewer RoIs and images per step, for speed.
    options = {
        "model.train_cfg.rcnn.sampler.num": 16,
        "model.test_cfg.rpn.max_per_img": 16,
        "train_dataloader.total_batch_size": 4,
    }
    copy_profile("paper", tmp_path, options={"all": options})
    environment = os.environ | {
        "FFS_DATA_ROOT": str(native_root),
        "TORCH_HOME": str(tmp_path / "torch"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "CUDA_VISIBLE_DEVICES": "",
    }
    arguments = ["rehearse", "table1", "--runs=ffs.*", "--steps=2", "--image-size=96"]
    process = subprocess.run(
        [ROOT / "benchmarks/stage", *arguments],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    for expected in ("2 x CPU", "open-mmlab://regnetx_4.0gf", "Replayed the shared prefix"):
        assert expected in process.stdout
    rows = json.loads((tmp_path / "work-rehearsal/tables/table1.json").read_text())["rows"][-2:]
    assert [row["outliers"] for row in rows] == ["coco", "openimages"]
    assert all("loss_outlier" in row["seeds"]["0"]["training"] for row in rows)
    assert not (tmp_path / "work").exists()
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_every_paper_target_is_rehearsed_and_marked(native_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    profile = copy_profile("paper", tmp_path, options=build_tiny_options())
    # Fitting and timing ten scores is slow, and the same for each method.
    runs = [run for run in profile.runs if run.target != "leaderboard" or run.method == "ffs"]
    profile = replace(profile, runs=runs)
    run_command(profile, "rehearse", "--ranks=1", "--steps=2")
    tables = tmp_path / "work-rehearsal/tables"
    for target in TARGETS:
        assert (tables / f"{target}.{'png' if 'figure' in target else 'tex'}").exists()
    for table in tables.glob("*.tex"):
        assert "\n REHEARSAL " in table.read_text()
        # The paper's settings are not tuned, and a sweep is rehearsed at its last value only.
        assert ("not run" in table.read_text()) == (table.stem in ("tuning", "table7", "table_m"))
    rows = json.loads((tables / "table1.json").read_text())["rows"]
    for name in ("table1", "differences", "leaderboard", "situation_monitor_datasets"):
        assert (
            "Outliers of openimages: by rule; labels not exhaustive"
            in (tables / f"{name}.md").read_text()
        )
    # Table 5 shows COCO alone.
    assert "Outliers of" not in (tables / "table5.md").read_text()
    assert [row["published"]["fpr95"] for row in rows[-2:]] == [44.15, 45.08]
    claims = json.loads((tables / "report.json").read_text())["claims"]
    assert {claim["verdict"] for claim in claims} == {"not tested"}


def test_published_archive_rebuilds_a_paper_table(native_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    options = build_tiny_options()
    options["all"]["train_cfg.max_iters"] = 2
    options["ffs"]["model"]["test_cfg"]["rcnn"]["score_thr"] = 0.0
    runs = ["table1/ffs.regnetx_voc", "leaderboard/ffs.regnetx_voc"]
    changes = dict(seeds=[0], processes=1, device="auto", scores=["msp"], runs=runs)
    profile = copy_profile("paper", tmp_path, options=options, **changes)
    commands = [
        "fingerprint-data regnetx_voc",
        "plan",
        *(f"run {run} 0" for run in runs),
        "time-scores",
    ]
    for command in (*commands, "write-table table1", "time-training"):
        run_command(profile, *command.split())
    expected = json.loads((profile.results / "table1.json").read_text())["rows"][-1]["mean"]
    (profile.results / "table1.json").unlink()
    run_command(profile, "publish")
    actual = json.loads((profile.results / "table1.json").read_text())["rows"][-1]["mean"]
    assert actual.keys() == expected.keys() == {"fpr95", "auroc", "map", "ap50"}


def test_rehearsal_uses_present_data_and_reports_failures(
    native_root, tmp_path, monkeypatch, capsys
):
    for name in ("VOCdevkit/VOC2007", "coco"):
        shutil.copytree(native_root / name, tmp_path / "data" / name)
    lists = tmp_path / "data/VOCdevkit/VOC2007/ImageSets/Main"
    (lists / "test.txt").rename(lists / "val.txt")
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path / "data"))
    options = build_tiny_options()
    options["vos"] = {**options["vos"], "optim_wrapper.optimizer.lr": 1e30}
    profile = copy_profile("paper", tmp_path, options=options)
    with pytest.raises(InputError, match=r"vos.r50_voc: failed: the loss is not finite[^\n]*$"):
        run_command(profile, "rehearse", "table3", "--ranks=1", "--images=3")
    output = capsys.readouterr().out
    assert "Using VOCdevkit/VOC2007:val for VOCdevkit/VOC2007:test" in output
    assert "Leaving out openimages" in output
    assert "Skipped the setup r50_ytvis: no data for train, inliers" in output
    run_directory = tmp_path / "work-rehearsal/runs/table3/ffs.r50_voc-0"
    assert len((run_directory / "model/trained_on.txt").read_text().split()) == 3
    assert len(Detections(run_directory / "detections/inliers.arrow")) == 3


def test_metrics_run_if_no_box_passes_the_best_f1_threshold(native_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    options = build_tiny_options()
    # No confidence reaches this.
    monkeypatch.setattr(PrecisionRecall, "compute_best_f1_threshold", lambda _: 2.0)
    profile = copy_profile("paper", tmp_path, options=options)
    run_command(profile, "rehearse", "table4", "--runs=ffs.*", "--ranks=1")
    row = json.loads((tmp_path / "work-rehearsal/tables/table4.json").read_text())["rows"][-1]
    assert row["seeds"]["0"]["confidence_cut"] == 0
    assert 0 <= row["mean"]["auroc"] <= 100
