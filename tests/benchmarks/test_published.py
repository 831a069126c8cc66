"""Published archives, and the committed results of `mini`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import publishing
from benchmarks.commands import run_command
from benchmarks.profile import ROOT, load_profile
from benchmarks.runs.result import list_seed_results
from benchmarks.tables.differences import compute_paired_difference
from tests.benchmarks.profiles import SHORT_TRAINING, plan_profile


def test_committed_archive_has_every_run_and_rebuilds_the_headline(tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path / "nowhere"))
    profile = load_profile(ROOT / "benchmarks/mini")
    assert (profile.results / publishing.ARCHIVE_FILE).stat().st_size < 10_000_000
    extracted = publishing.extract_archive(profile, tmp_path / "extracted")
    for run in profile.runs:
        assert [result.error for result in list_seed_results(extracted, run)] == [None] * 3
    run_command(replace(extracted, results=tmp_path), "write-table", "headline")
    assert (tmp_path / "headline.md").read_text() == (profile.results / "headline.md").read_text()
    assert all(row["mean"] for row in json.loads((tmp_path / "headline.json").read_text())["rows"])


@pytest.mark.slow
def test_committed_archive_rebuilds_the_committed_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path / "nowhere"))
    profile = load_profile(ROOT / "benchmarks/mini")
    copy = shutil.copytree(profile.results, tmp_path / "results")
    names = [path.name for path in copy.glob("*.md") if path.stem != "timing"]
    for name in names:
        (copy / name).unlink()
    publishing.rebuild_tables(replace(profile, results=copy, work=tmp_path / "work"))
    for name in names:
        assert (copy / name).read_text() == (profile.results / name).read_text()


def read_table_rows(profile):
    names = ("table1", "fair", "leaderboard", "differences", "score_tuning")
    return [json.loads((profile.results / f"{name}.json").read_text())["rows"] for name in names]


def test_publishing_keeps_the_metrics_and_the_runs_that_are_current(
    ffs_work_dir, tmp_path, monkeypatch
):
    options = {"all": {**SHORT_TRAINING, "load_from": str(ffs_work_dir / "model/weights.pth")}}
    options["all"]["model"] = {"roi_head": {"start_iter": 0}}
    options["ffs"] = {"optim_wrapper.optimizer.lr": 1e-4}
    runs = [
        f"{target}/{method}.tiny_demo"
        for target in ("fair", "differences")
        for method in ("energy", "ffs")
    ]
    runs += ["table1/ffs.tiny_demo", "leaderboard/ffs.tiny_demo", "score_tuning/ffs.tiny_demo"]
    settings = {"runs": runs, "scores": ["energy", "knn"], "options": options}
    profile = plan_profile(tmp_path, **settings)
    for command in (*(f"run {run} 0" for run in runs), "time-scores", "time-training"):
        run_command(profile, *command.split())
    with monkeypatch.context() as patch:
        patch.setattr(publishing, "_compute_min_objectness", lambda _: 0)
        run_command(profile, "publish")
    archive = profile.results / publishing.ARCHIVE_FILE
    expected, unthinned_size = read_table_rows(profile), archive.stat().st_size
    assert all(expected)
    assert [row["selected"] for row in expected[-1]].count(True) == 1
    assert all(row["milliseconds"] for row in expected[2])
    run_command(profile, "publish")
    assert read_table_rows(profile) == expected
    assert archive.stat().st_size < unthinned_size

    shutil.rmtree(profile.work)
    options["energy"] = {"optim_wrapper.optimizer.lr": 1e-5}
    profile = plan_profile(tmp_path, **settings)
    run_command(profile, "publish")
    table1, fair, leaderboard, *_ = read_table_rows(profile)
    assert (table1, leaderboard) == (expected[0], expected[2])
    assert fair[0]["seeds"] == {"0": {"problem": "not run"}}


def test_paired_differences():
    noise = np.append(0, np.linspace(-0.1, 0.1, 201))
    differences = [0.05, 0.06, 0.07]
    first = {
        seed: {"auroc": 0.5 + difference + 1.1 * noise}
        for seed, difference in enumerate(differences)
    }
    second = {seed: {"auroc": 0.5 + noise} for seed in range(4)}
    actual = compute_paired_difference(first, second, "auroc")
    expected = stats.ttest_1samp(100 * np.array(differences), 0).confidence_interval()
    assert actual["over_seeds"] == pytest.approx(list(expected))
    # Noise that is common to both runs cancels.
    assert actual["over_pictures"] == pytest.approx([5.05, 6.95])
    assert actual["clear"]
    assert not compute_paired_difference({0: first[0]}, second, "auroc")["clear"]
