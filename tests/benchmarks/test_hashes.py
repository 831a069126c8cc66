"""Each change that affects a result changes a hash in its plan."""

import inspect
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from benchmarks.commands import COMMANDS, run_command
from benchmarks.profile import ROOT
from benchmarks.runs import code_hash, environment, training
from benchmarks.runs.registries import list_config_modules
from benchmarks.runs.result import RunResult
from benchmarks.stages import read_report_stages
from ffs_mmdet.utils.errors import InputError
from tests import layouts
from tests.benchmarks.profiles import SHORT_TRAINING, copy_profile


def make_plan(profile):
    """Return the first run's plan."""
    run_command(profile, "fingerprint-data", profile.runs[0].setup)
    run_command(profile, "plan")
    return RunResult(profile, profile.runs[0], 0).plan


def get_training_key(profile):
    return make_plan(profile)["training"]["key"]


def test_training_key_covers_locked_libraries_and_device(tmp_path, monkeypatch):
    profile = copy_profile("demo", tmp_path, runs=["headline/ffs.tiny_demo"], device="cpu")
    original_key = get_training_key(profile)
    assert get_training_key(replace(profile, device="cuda")) != original_key
    monkeypatch.setattr(environment, "ROOT", tmp_path)
    for package, retrains in (("ruff", False), ("pillow", True)):
        entry = f'name = "{package}"\nversion = "'
        lock = (ROOT / "uv.lock").read_text()
        assert entry in lock
        (tmp_path / "uv.lock").write_text(lock.replace(entry, f"{entry}9"))
        assert (get_training_key(profile) != original_key) == retrains


def test_run_refuses_another_device_type(tmp_path):
    device = {"cpu": "cuda", "cuda": "cpu"}[environment.detect_device_type()]
    profile = copy_profile("demo", tmp_path, runs=["headline/ffs.tiny_demo"], device=device)
    make_plan(profile)
    with pytest.raises(InputError, match=f"planned for the device type {device}"):
        run_command(profile, "run", "headline/ffs.tiny_demo", "0")


@pytest.mark.parametrize("directory_name", ["source", "site-packages"])
def test_imports_are_followed_through_a_user_package(directory_name, tmp_path, monkeypatch):
    package = tmp_path / directory_name / f"user_{directory_name[:4]}"
    imports = f"import numpy, {package.name}.absolute\nfrom .sub import name\n"
    names = ["__init__.py", "absolute.py", "sub/__init__.py"]
    for name in (*names, "unused.py"):
        layouts.write(package / name, "")
    layouts.write(package / "method.py", imports)
    monkeypatch.syspath_prepend(package.parent)
    expected = {package / name for name in (*names, "method.py")}
    assert set(code_hash.find_source_files([f"{package.name}.method"]).values()) == expected


def test_helper_module_and_local_weights_replan_and_retrain(tmp_path, monkeypatch):
    helper, weights = tmp_path / "user_helper.py", tmp_path / "weights.pth"
    layouts.write(tmp_path / "user_method.py", "import user_helper\n")
    helper.touch()
    weights.touch()
    monkeypatch.syspath_prepend(tmp_path)
    options = {"all": {"custom_imports.imports": ["user_method"], "load_from": str(weights)}}
    profile = copy_profile("demo", tmp_path, runs=["headline/ffs.tiny_demo"], options=options)
    keys, dvc_dependencies = set(), set()
    for file in (tmp_path / "unrelated.py", helper, weights):
        file.write_text("changed = 1\n")
        # Each stage is a new process, which parses the sources again.
        code_hash.normalize_source.cache_clear()
        keys.add(get_training_key(profile))
        run_command(profile, "record-environment")
        dvc_dependencies.add((profile.work / "environment.json").read_text())
    assert len(keys) == len(dvc_dependencies) == 3


def test_training_key_covers_the_outliers_of_the_control(tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path))
    layouts.write_image(tmp_path / "outliers/0.jpg")
    # Set for one method, so the manifest must follow each run's own sources.
    options = {"energy": {"test_dataloader.dataset.outliers": ["outliers"]}}
    runs = ["checks/energy.tiny_demo.control"]
    profile = copy_profile(
        "demo", tmp_path, runs=runs, options=options, tuning_sources=["outliers"]
    )
    before = make_plan(profile)
    layouts.write_image(tmp_path / "outliers/1.jpg")
    after = make_plan(profile)
    assert before["training"]["key"] != after["training"]["key"]
    assert before["trunk"]["key"] == after["trunk"]["key"]


@pytest.mark.parametrize(
    ("file", "retrained", "redetected", "changes_table"),
    [
        ("ffs_mmdet/layers/flow.py", "ffs", "", False),
        ("baselines/ffs_baselines/vos/gaussians.py", "vos vos_plus", "", False),
        ("baselines/ffs_baselines/vos_plus.py", "vos_plus", "", False),
        ("ffs_mmdet/compat/ops.py", "energy ffs vos vos_plus", "energy ffs vos vos_plus", True),
        ("ffs_mmdet/scores/knn.py", "", "vos", False),
        ("ffs_mmdet/evaluation/average_precision.py", "", "energy ffs vos vos_plus", True),
        ("ffs_mmdet/evaluation/protocols.py", "", "", True),
        ("benchmarks/tables/results.py", "", "", True),
    ],
)
def test_source_change_invalidates_only_its_dependents(
    file, retrained, redetected, changes_table, tmp_path, monkeypatch
):
    runs = [f"table4/{method}.tiny_demo" for method in ("energy", "ffs", "vos_plus")]
    runs.insert(2, "leaderboard/vos.tiny_demo")
    profile = copy_profile("demo", tmp_path, runs=runs, scores=["knn"])

    def read_keys():
        make_plan(profile)
        plans = {run.method: RunResult(profile, run, 0).plan for run in profile.runs}
        training_keys = {method: plan["training"]["key"] for method, plan in plans.items()}
        detection_keys = {method: plan["detection_key"] for method, plan in plans.items()}
        table_key = (profile.work / "plans/commands/write-table.json").read_text()
        return training_keys, detection_keys, {"table": table_key}

    before, normalize_source = read_keys(), code_hash.normalize_source
    monkeypatch.setattr(
        code_hash,
        "normalize_source",
        lambda path: normalize_source(path) * (1 + (path == ROOT / file)),
    )
    changed = [
        " ".join(name for name in old if old[name] != new[name])
        for old, new in zip(before, read_keys(), strict=True)
    ]
    assert changed == [retrained, redetected, "table" if changes_table else ""]


def test_training_hash_covers_every_executed_file(tmp_path):
    options = {"all": SHORT_TRAINING}
    profile = copy_profile("demo", tmp_path, runs=["headline/vos_plus.tiny_demo"], options=options)
    (tmp_path / "planned.py").write_text(make_plan(profile)["training"]["config"])
    executed = set()
    previous_profiler = sys.getprofile()
    # Module-level code only registers classes.
    sys.setprofile(
        lambda frame, *_: (
            frame.f_code.co_flags & inspect.CO_OPTIMIZED and executed.add(frame.f_code.co_filename)
        )
    )
    try:
        training.main([str(tmp_path / "planned.py"), str(tmp_path / "failure.txt")])
    finally:
        sys.setprofile(previous_profiler)
    packages = [ROOT / name for name in ("ffs_mmdet", "baselines", "benchmarks")]
    expected = {path for path in map(Path, executed) if any(map(path.is_relative_to, packages))}
    config = RunResult(profile, profile.runs[0], 0).config
    del config["test_evaluator"]
    modules = [training.__name__, *list_config_modules(config)]
    assert ROOT / "baselines/ffs_baselines/vos/gaussians.py" in expected
    assert expected <= set(code_hash.find_source_files(modules, training=True).values())


def test_single_file_method_depends_on_the_project_modules_that_it_imports(tmp_path, monkeypatch):
    layouts.write(tmp_path / "single_file_method.py", "from ffs_mmdet.layers import flow\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "ffs_mmdet.layers.flow" in code_hash.find_source_files(["single_file_method"])


def test_record_key_covers_the_probe():
    assert "benchmarks.runs.probe" in code_hash.find_source_files(["benchmarks.runs.stage"])


def test_plan_stage_depends_on_all_hashed_code():
    stages = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
    dependencies = [ROOT / path.removeprefix("${root}/") for path in stages["plan"]["deps"]]
    modules = ["benchmarks.runs.plan", "benchmarks.runs.stage"]
    for name, stage in read_report_stages().items():
        assert f"${{work}}/plans/commands/{stage.command[0]}.json" in stages[name]["deps"]
        modules.append(COMMANDS[stage.command[0]].module)
    files = set(code_hash.find_source_files(modules).values()) - {ROOT / "benchmarks/__init__.py"}
    assert [file for file in files if not any(map(file.is_relative_to, dependencies))] == []
