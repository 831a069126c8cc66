"""The pipelines, in a copy of the checkout."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from mmdet.registry import MODELS
from PIL import Image

from benchmarks.commands import run_command
from benchmarks.parallel import find_startable, list_pending_results
from benchmarks.profile import ROOT, TARGETS, Run, load_profile
from benchmarks.runs.configs import load_builtin_config, resolve_config
from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.result import RunResult
from benchmarks.runs.store import get_detections_directory, get_store_directory
from benchmarks.runs.tuning_sets import resolve_tuning_source
from benchmarks.runs.variants import SWEEP_PARAMETERS, WEIGHT_PARAMETERS
from benchmarks.tables.published import map_paper_run, read_published_table
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.layers.flow import Flow
from ffs_mmdet.models.ffs.samplers import RejectionSampler
from ffs_mmdet.models.regularization import OutlierRegularization
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError
from tests.benchmarks.profiles import SHORT_TRAINING, copy_profile, plan_profile
from tests.training import assert_same_weights


@pytest.fixture
def checkout(tmp_path):
    directory = tmp_path / "checkout"
    skipped = shutil.ignore_patterns("__pycache__", "results", "dvc.lock", "cache", "tmp")
    for name in ("benchmarks", "baselines", "configs", "docs", "ffs_mmdet", ".dvc"):
        shutil.copytree(ROOT / name, directory / name, ignore=skipped)
    for name in ("dvc.yaml", "params.yaml", "data.dvc", "uv.lock", ".gitignore", ".dvcignore"):
        shutil.copy(ROOT / name, directory)
    (directory / "dvc.lock").write_text("schema: '2.0'\n")
    run_process(directory, "git", "init")
    return directory


def run_process(directory, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith("GIT_")
    } | {"PATH": path}
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-6000:]
    return process.stdout


def set_params(directory, **changes):
    file = directory / "params.yaml"
    file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | changes))


def run_dvc_repro(directory):
    """Return the stages that ran, other than those that only plan."""
    lines = run_process(directory, "dvc", "repro", "headline").splitlines()
    stages = {line.split("'")[1] for line in lines if line.startswith("Running stage")}
    return {name for name in stages if name.startswith(("run", "own-run", "headline"))}


def append_text(file, text):
    file.write_text(file.read_text() + text)


def test_dvc_reruns_only_what_changed(checkout):
    user_params = {
        "own_methods": {"my_noise": "docs/example/noise_demo.py"},
        "own_setups": ["tiny_demo"],
    }
    runs = ["headline/energy.tiny_demo", "headline/ffs.tiny_demo"]
    set_params(checkout, options={"all": SHORT_TRAINING}, runs=runs, **user_params)
    run_process(checkout, "git", "add", "-A")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run_process(checkout, "git", *author, "commit", "-m.")
    assert run_process(checkout, "benchmarks/stage", "parallel").count("Started") == 3
    weight_files = sorted(checkout.glob("work_dirs/demo/store/*/model/weights.pth"))
    assert len(weight_files) == 4
    assert len(run_dvc_repro(checkout)) == 4
    assert sorted(checkout.glob("work_dirs/demo/store/*/model/weights.pth")) == weight_files
    assert run_process(checkout, "git", "status", "--porcelain") == ""
    table = (checkout / "benchmarks/results/demo/headline.md").read_text()
    assert all(name in table for name in ("Energy", "FFS", "my_noise"))
    assert len(list(checkout.glob("work_dirs/demo/store/*/features"))) == 1
    assert run_dvc_repro(checkout) == set()

    append_text(checkout / "benchmarks/tables/results.py", "CHANGED = 1\n")
    append_text(checkout / "ffs_mmdet/evaluation/protocols.py", "CHANGED = 1\n")
    append_text(checkout / "baselines/ffs_baselines/vos_plus.py", "CHANGED = 1\n")
    append_text(checkout / "ffs_mmdet/models/roi_head.py", "# Only a comment.\n")
    append_text(checkout / "ffs_mmdet/layers/flow.py", "CHANGED = 1\n")
    assert run_dvc_repro(checkout) == {"run@headline/ffs.tiny_demo-0", "headline"}


def test_dvc_checks_the_data_of_its_targets_before_training(checkout, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(checkout / "nowhere"))
    runs = ["headline/energy.tiny_demo", "table3/ffs.r50_voc"]
    set_params(checkout, runs=runs, generated_setups=["tiny_demo"], real_setups=["r50_voc"])
    with pytest.raises(
        AssertionError, match=r"(?s)VOC2012:trainval.*coco: .*reproduce 'preflight'"
    ):
        run_process(checkout, "dvc", "repro")
    assert not (checkout / "work_dirs/demo/store").exists()
    # The missing data of `table3` does not block another target.
    assert "Running stage 'table4'" in run_process(checkout, "dvc", "repro", "table4")


def test_slurm_dry_run_prints_jobs_in_dependency_order(checkout):
    runs = ["headline/energy.tiny_demo", "headline/ffs.tiny_demo", "table4/vos.tiny_demo"]
    set_params(checkout, runs=runs, generated_setups=["tiny_demo"], device="cuda")
    output = run_process(
        checkout, "benchmarks/stage", "slurm", "--gres=gpu:4", "headline", "--dry-run"
    )
    first, second, table = (line for line in output.splitlines() if " sbatch " in line)
    assert "--gres=gpu:4" in first and "--dependency" not in first
    # Both runs share a prefix, which the first job trains.
    assert "--dependency=afterok:1 " in second
    assert "--dependency=afterok:1:2 " in table and "--gres" not in table


@pytest.mark.slow
def test_shared_prefix_on_two_ranks_equals_standalone_training(checkout):
    set_params(
        checkout, options={"all": SHORT_TRAINING}, runs=["headline/ffs.tiny_demo"], processes=2
    )
    for command in ("fingerprint-data tiny_demo", "plan", "run headline/ffs.tiny_demo 0"):
        run_process(checkout, "benchmarks/stage", *command.split())
    plan = json.loads(next(checkout.glob("work_dirs/demo/plans/headline/ffs*")).read_text())
    (checkout / "alone.py").write_text(plan["training"]["config"])
    torchrun = ["torchrun", "--standalone", "--nproc-per-node=2", "-m", "ffs_mmdet.tools.train"]
    run_process(checkout, *torchrun, "alone.py", "--launcher=pytorch")
    directories = ("work_dirs/alone", "work_dirs/demo/runs/headline/ffs.tiny_demo-0")
    models = (MMDetectionModel(read_model(checkout / directory)) for directory in directories)
    assert_same_weights(*(model.read_weights() for model in models))


def test_missing_data_and_divergence_show_in_the_table(tmp_path, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(tmp_path / "nowhere"))
    options = {"all": SHORT_TRAINING, "ffs": {"optim_wrapper": {"optimizer": {"lr": 1e30}}}}
    runs = ["table4/ffs.tiny_demo", "table4/vos.tiny_demo", "table4/ffs.r50_voc"]
    profile = copy_profile("demo", tmp_path, options=options, runs=runs, real_setups=["r50_voc"])
    for command in (
        "fingerprint-data tiny_demo",
        "fingerprint-data r50_voc",
        "plan",
        "run table4/ffs.tiny_demo 0",
    ):
        run_command(profile, *command.split())
    with pytest.raises(InputError, match="VOC2007: is missing"):
        run_command(profile, "run", "table4/ffs.r50_voc", "0")
    run_command(profile, "write-table", "table4")
    lines = (profile.results / "table4.md").read_text().splitlines()
    rows = [line for line in lines if line.startswith(("| Energy", "| VOS", "| FFS"))]
    states = [(line.split()[1], "failed" in line, "not run" in line) for line in rows]
    assert states[:2] == [("VOS", 0, 1), ("FFS", 1, 0)]
    absent_rows = lines[lines.index("## In the paper, but not run") :]
    assert [line.split()[1] for line in absent_rows if line in rows] == ["Energy", "VOS+"]


@pytest.mark.parametrize("profile", ["mini", "paper"])
def test_profile_stages_equal_the_root_stages(profile):
    copy = (ROOT / "benchmarks" / profile / "dvc.yaml").read_text()
    assert copy == (ROOT / "dvc.yaml").read_text(), "run `make pipelines`"


def test_paper_profile_contains_and_estimates_every_published_row(capsys):
    profile = load_profile(ROOT / "benchmarks/paper")
    for target in (target for target in TARGETS if target.startswith(("table", "recipes"))):
        for row in read_published_table(target)["rows"]:
            assert map_paper_run(profile, target, row["run"]) in profile.runs
    run_command(profile, "estimate")
    lines = {
        line.split()[0]: line.split()[-1] for line in capsys.readouterr().out.splitlines() if line
    }
    assert all(str(run) in lines for run in profile.runs)
    # Three seeds of the 12,000 steps after the prefix: half the published 4 x 2.18 hours each.
    assert (lines["headline/ffs.regnetx_voc"], lines["table5/ffs.regnetx_voc.flow_glow"]) == (
        "13.1",
        "shared",
    )
    run_command(profile, "estimate", "table1")
    names = [line.split()[0] for line in capsys.readouterr().out.splitlines()[2:-3]]
    assert names == [str(run) for run in profile.get_runs("table1")]


def test_tuning_and_reported_images_are_disjoint(tmp_path):
    profile = plan_profile(tmp_path, runs=["tuning/ffs.tiny_demo", "table4/ffs.tiny_demo"])
    plans = (RunResult(profile, run, 0).plan["test"] for run in profile.runs)
    tuning, reported = (
        {image.path for image in read_planned_sets(plan).outliers[0].images} for plan in plans
    )
    assert (len(tuning & reported), len(tuning | reported)) == (0, 128)
    runs = ["checks/energy.tiny_demo.control"]
    with pytest.raises(InputError, match="among the tuning_sources"):
        run_command(copy_profile("demo", tmp_path, runs=runs, tuning_sources=[]), "plan")


@pytest.mark.parametrize("is_present", [False, True])
def test_a_present_substitute_replaces_the_tuning_third(is_present, tmp_path):
    substitute = tmp_path / "others"
    if is_present:
        substitute.mkdir()
        Image.new("RGB", (64, 64)).save(substitute / "a.png")
    runs = ["tuning/ffs.tiny_demo", "checks/energy.tiny_demo.control"]
    substitutes = {"@unknown-shapes": str(substitute)}
    profile = plan_profile(tmp_path, runs=runs, tuning_substitutes=substitutes)
    tuning, control = (RunResult(profile, run, 0) for run in profile.runs)
    tuning_paths, reported_paths = (
        {image.path for image in read_planned_sets(result.plan["test"]).outliers[0].images}
        for result in (tuning, control)
    )
    assert tuning_paths.isdisjoint(reported_paths)
    assert (len(reported_paths) == 128) == is_present
    box_head = SimpleNamespace(num_classes=3)
    regulariser = MODELS.build({**control.config["model"]["regulariser"], "box_head": box_head})
    assert {image.path for image in regulariser.dataset.images} == tuning_paths


@pytest.mark.parametrize(
    ("split", "is_used"), [("sample2017", True), ("sample", True), ("other2017", False)]
)
def test_only_an_absent_substitute_is_replaced_and_not_a_damaged_one(split, is_used, tmp_path):
    (tmp_path / "coco/annotations").mkdir(parents=True)
    (tmp_path / "coco/annotations/instances_sample2017.json").write_text('{"images": [')
    substitute = f"{tmp_path / 'coco'}:{split}"
    profile = SimpleNamespace(tuning_substitutes={"coco": substitute})
    assert resolve_tuning_source(profile, "coco") == (substitute if is_used else "coco")


def test_a_substitute_may_have_a_short_split_name(native_root):
    substitute = f"{native_root / 'coco'}:val"
    profile = SimpleNamespace(tuning_substitutes={"coco": substitute})
    assert resolve_tuning_source(profile, "coco") == substitute


def test_a_mixed_set_excludes_the_outliers_of_its_source(native_root, monkeypatch):
    monkeypatch.setenv("FFS_DATA_ROOT", str(native_root))
    classes = list(load_builtin_config("ffs", "r18_voc-mini").classes)
    plan = {
        "inliers": "VOCdevkit/VOC2007:test",
        "classes": classes,
        "divided": [],
        "mixed": ["coco"],
    }
    whole, divided = (
        read_planned_sets({**plan, "outliers": outliers}) for outliers in ([], ["coco"])
    )
    paths = [
        image.path for dataset in (*divided.outliers, *divided.mixed) for image in dataset.images
    ]
    assert sorted(paths) == sorted(image.path for image in whole.mixed[0].images)


def test_more_specific_options_take_precedence(tmp_path):
    scopes = ["ffs.tiny_demo", "ffs", "tiny_demo", "all"]
    options = {scope: {"train_cfg.max_iters": index} for index, scope in enumerate(scopes)}
    profile = copy_profile("demo", tmp_path, options=options)
    names = ["ffs.tiny_demo", "ffs.tiny_demo-clips", "vos.tiny_demo", "energy.tiny_demo-clips"]
    configs = [resolve_config(profile, Run.parse(f"fair/{name}"), 0) for name in names]
    assert [config["train_cfg"]["max_iters"] for config in configs] == [0, 1, 2, 3]


def test_parallel_runs_wait_only_for_their_untrained_prefix(tmp_path):
    runs = ["table1/energy.tiny_demo", "table1/ffs.tiny_demo", "table4/ffs.tiny_demo"]
    profile = plan_profile(tmp_path, runs=runs, seeds=[0, 1])
    energy, other_energy, ffs, other_ffs = list_pending_results(profile, profile.runs)
    assert find_startable([ffs, other_energy], [energy]) == other_energy
    assert find_startable([ffs, other_ffs], [energy, other_energy]) is None
    (get_store_directory(profile, energy.plan["trunk"]) / "model").mkdir(parents=True)
    assert find_startable([other_ffs, ffs], [energy, other_energy]) == ffs
    get_detections_directory(profile, ffs.plan).mkdir(parents=True)
    assert list_pending_results(profile, profile.runs) == [energy, other_energy, other_ffs]


def test_sweep_parameters_have_the_constructors_defaults():
    parameters = {MODELS.get(name): weights for name, weights in WEIGHT_PARAMETERS.items()}
    for owner, names in (
        (Flow, "flow blocks depth width"),
        (RejectionSampler, "k s"),
        (OutlierRegularization, "alpha recipe"),
    ):
        parameters[owner] = [SWEEP_PARAMETERS[name] for name in names.split()]
    for owner, owner_parameters in parameters.items():
        for key, _, default in owner_parameters:
            assert inspect.signature(owner).parameters[key.rpartition(".")[2]].default == default
