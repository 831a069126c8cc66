"""A method and a score from an installed package, through the pipeline's stages."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.commands import run_command
from benchmarks.profile import ROOT
from benchmarks.runs.result import RunResult
from ffs_mmdet.utils.errors import InputError
from tests.benchmarks.profiles import copy_profile

# One process for all commands, which also keeps the plugin out of the tests' registries.
SCRIPT = """
import sys
from pathlib import Path
from benchmarks.commands import run_command
from benchmarks.profile import load_profile
for command in sys.argv[2:]:
    run_command(load_profile(Path(sys.argv[1])), *command.split())
"""


def test_registered_method_and_score_reach_tables_and_hashes(example_plugin, tmp_path):
    site = shutil.copytree(example_plugin, tmp_path / "site-packages")
    targets = ("headline", "checks", "figure1")
    runs = [f"{target}/noise.tiny_demo" for target in targets]
    runs += ["differences/energy.tiny_demo", "leaderboard/energy.tiny_demo"]
    options = {"train_cfg.max_iters": 60, "model.roi_head.start_iter": 56}
    profile = copy_profile(
        "demo",
        tmp_path,
        runs=runs,
        own_methods={"my_noise": "noise"},
        own_setups=["tiny_demo"],
        scores=["margin"],
        mixed={},
        options={"all": options},
    )

    def run_commands(*commands):
        process = subprocess.run(
            [sys.executable, "-c", SCRIPT, tmp_path, *commands],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(site)},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr[-3000:]

    def read_rows(table):
        return json.loads((profile.results / f"{table}.json").read_text())["rows"]

    def read_keys():
        plans = {str(run): RunResult(profile, run, 0).plan for run in profile.all_runs}
        return {
            run: (plan["training"]["key"], plan["detection_key"]) for run, plan in plans.items()
        }

    run_commands(
        *("fingerprint-data tiny_demo", "fingerprint-method my_noise", "plan"),
        *(f"run {run} 0" for run in profile.all_runs),
        *("write-table headline", "write-differences", "write-checks", "draw-likelihoods"),
        *("time-scores", "write-leaderboard"),
    )
    noise, my_noise = read_rows("headline")
    assert (noise["label"], my_noise["label"]) == ("noise", "my_noise")
    assert noise["mean"] == my_noise["mean"]
    assert "loss_outlier" in noise["seeds"]["0"]["training"]
    pairs = {(row["first"], row["second"]) for row in read_rows("differences")}
    assert pairs == {("my_noise", "Energy")}
    assert "synthetic_energy" in read_rows("checks")[0]
    margin_rows = [row for row in read_rows("leaderboard") if row["score"] == "margin"]
    assert [row["label"] for row in margin_rows] == ["Energy", "my_noise"]
    for row in margin_rows:
        assert 0 < row["outliers"]["@unknown-shapes"]["auroc"] < 100
        assert row["milliseconds"] > 0

    before = read_keys()
    edited_files = {site / "ffs_example" / name for name in ("noise.py", "margin.py")}
    watched_files = json.loads((profile.work / "external_files.json").read_text())
    assert set(map(str, edited_files)) <= set(watched_files)
    for file in edited_files:
        file.write_text(f"{file.read_text()}CHANGED = 1\n")
    run_commands("plan")
    for run, (training_key, detection_key) in read_keys().items():
        assert (training_key != before[run][0]) == ("noise" in run)
        assert (detection_key != before[run][1]) == run.startswith(("leaderboard", "own"))


def test_unregistered_method_is_an_input_error(tmp_path):
    profile = copy_profile("demo", tmp_path, runs=["headline/absent.tiny_demo"])
    with pytest.raises(InputError, match=r"params\.yaml: the method 'absent' is neither"):
        run_command(profile, "estimate")
