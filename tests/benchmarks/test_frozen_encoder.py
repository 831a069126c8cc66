from benchmarks.commands import run_command
from benchmarks.runs.result import RunResult
from tests import layouts
from tests.benchmarks.profiles import SHORT_TRAINING, copy_profile


def test_the_dinov2_setup_is_trained_marked_and_hashed(native_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    monkeypatch.setenv("FFS_ENCODER", str(layouts.write_dinov2(tmp_path / "encoder")))
    sources = {
        "train_dataloader.dataset.sources": ["VOCdevkit/VOC2007:trainval"],
        "test_dataloader.dataset.inliers": "VOCdevkit/VOC2007:test",
    }
    runs, options = ["headline/ffs.dinov2_voc-mini"], {"all": SHORT_TRAINING | sources}
    profile = copy_profile(
        "mini", tmp_path, runs=runs, one_seed_runs=[], seeds=[0], options=options, tuning_sources=[]
    )
    run_command(profile, "fingerprint-data", "dinov2_voc-mini")
    run_command(profile, "plan")
    run_command(profile, "run", runs[0], "0")
    result = RunResult(profile, profile.runs[0], 0)
    assert result.model.training["iterations"] == 4
    run_command(profile, "write-table", "headline")
    assert "outside pretraining" in (profile.results / "headline.md").read_text()

    key = result.plan["training"]["key"]
    layouts.write_dinov2(tmp_path / "encoder", width=8)
    run_command(profile, "plan")
    assert RunResult(profile, profile.runs[0], 0).plan["training"]["key"] != key
