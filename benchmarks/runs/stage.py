"""The stage that executes one run. It imports MMDetection only for what the store lacks."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from benchmarks.profile import Profile, Run
from benchmarks.runs.environment import detect_device_type
from benchmarks.runs.records import (
    DETECTIONS_DIRECTORY,
    RECORD_FILE,
    RunRecord,
    TrainingPlan,
    get_plan_keys,
    read_plan,
)
from benchmarks.runs.store import (
    get_detections_directory,
    get_failure_file,
    get_store_directory,
    has_failed,
    is_trained,
)
from benchmarks.score_trials import register_trials
from ffs_mmdet.storage.literal_config import parse_config
from ffs_mmdet.storage.mmdetection_config import summarize_config
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_atomically, write_json


def execute_run(profile: Profile, name: str, seed: int) -> None:
    run = Run.parse(name)
    plan_file = profile.get_plan_file(run, seed)
    if not plan_file.exists():
        raise InputError(f"{run} has no plan for seed {seed}; see params.yaml, or `dvc repro plan`")
    plan = read_plan(plan_file)
    if plan["data_error"]:
        raise InputError(plan["data_error"])
    if (device := detect_device_type()) != plan["device"]:
        raise InputError(
            f"{run} is planned for the device type {plan['device']}, but this machine uses "
            f"{device}; set `device` in params.yaml to the type that trains"
        )
    store = _ensure_trained(profile, plan["training"], plan["trunk"])
    output_directory = profile.get_run_directory(run, seed)
    shutil.rmtree(output_directory, ignore_errors=True)
    record: RunRecord = {"keys": get_plan_keys(plan)}
    with write_atomically(output_directory) as temporary_directory:
        if has_failed(profile, plan["training"]):
            record["failure"] = get_failure_file(profile, plan["training"]).read_text("utf-8")
        else:
            # Runs that share a training may differ in their test settings.
            config = parse_config(plan["training"]["config"], plan_file)
            model = replace(read_model(store), **summarize_config(config))
            detections = get_detections_directory(profile, plan)
            with FileLock(store.with_suffix(".lock")):
                if not detections.exists():
                    from benchmarks.runs.detection import write_run_detections

                    with register_trials():
                        write_run_detections(model, plan["test"], detections)
                model_copy = temporary_directory / model.path.name
                shutil.copytree(model.path, model_copy, copy_function=os.link)
            shutil.copytree(detections, temporary_directory / DETECTIONS_DIRECTORY)
            record["training"] = model.training["final"]
            if run.target == "checks":
                from benchmarks.runs.probe import compute_diagnostics

                record["probe"] = compute_diagnostics(model, config, plan["test"])
        write_json(temporary_directory / RECORD_FILE, record)


def _ensure_trained(
    profile: Profile, plan: TrainingPlan, prefix: TrainingPlan | None, *, is_prefix: bool = False
) -> Path:
    """Return the store directory, which then contains a model or a failure file."""
    store = get_store_directory(profile, plan)
    store.mkdir(parents=True, exist_ok=True)
    config_file, failure_file = store / "planned.py", get_failure_file(profile, plan)
    with FileLock(store.with_suffix(".lock")):
        if is_trained(profile, plan):
            return store
        options = ["--record-features"] if is_prefix else []
        if prefix:
            prefix_store = _ensure_trained(profile, prefix, None, is_prefix=True)
            if has_failed(profile, prefix):
                shutil.copy(get_failure_file(profile, prefix), failure_file)
                return store
            options = ["--prefix", str(prefix_store)]
        config_file.write_text(plan["config"], encoding="utf-8")
        _launch_training([str(config_file), str(failure_file), *options], profile.processes)
    return store


def _launch_training(arguments: list[str], process_count: int) -> None:
    from benchmarks.runs import training

    if process_count == 1:
        training.main(arguments)
        return
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={process_count}"]
    command = [sys.executable, *torchrun, "-m", training.__name__, *arguments]
    if subprocess.run([*command, "--launcher=pytorch"], check=False).returncode:
        raise InputError(f"training {arguments[0]} failed; see its output above")
