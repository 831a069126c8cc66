"""A pipeline's stages as Slurm jobs that run concurrently."""

import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import networkx
from dvc.repo import Repo
from dvc.stage import PipelineStage

from benchmarks.commands import COMMANDS
from benchmarks.preflight import check_runs
from benchmarks.profile import USER_TARGET, Profile, Run
from benchmarks.runs.environment import resolve_device_type
from benchmarks.runs.records import read_plan
from benchmarks.stages import DVC_REPRO, reproduce_plans, select_runs
from ffs_mmdet.utils.errors import InputError

_GPU_OPTIONS = ("--gres", "--gpus", "-G")


def submit_jobs(
    profile: Profile, targets: Sequence[str], sbatch_options: Sequence[str], *, dry_run: bool
) -> None:
    """Submit `targets`, which may be tables, figures or runs, and the stages that they need."""
    _check_request(profile, targets, sbatch_options, dry_run=dry_run)
    reproduce_plans(profile)
    log_directory = profile.work / "slurm"
    log_directory.mkdir(exist_ok=True)
    with Repo(str(profile.directory)) as repo:
        graph = repo.index.graph
        pipeline = (profile.directory / "dvc.yaml").resolve()
        stages = {stage.name: stage for stage in graph if Path(stage.path).resolve() == pipeline}
        if unknown := [name for name in targets if name not in stages]:
            raise InputError(f"{pipeline}: has no stage {unknown[0]!r}")
        finished = {stages["plan"], *networkx.descendants(graph, stages["plan"])}
        ordered = dict.fromkeys(
            stage
            for name in targets or stages
            for stage in networkx.dfs_postorder_nodes(graph, stages[name])
            if stage not in finished
        )
        job_ids: dict[PipelineStage, str] = {}
        job_ids_by_training: dict[str, str] = {}
        for stage in ordered:
            keys = _read_training_keys(stage)
            dependencies = {job_ids[parent] for parent in graph[stage] if parent in job_ids}
            # A job that waited for the lock of a shared prefix would keep its GPUs idle.
            dependencies |= {job_ids_by_training[key] for key in keys if key in job_ids_by_training}
            command = _build_sbatch_command(stage, dependencies, sbatch_options, log_directory)
            job_id = str(len(job_ids) + 1) if dry_run else _run_sbatch(profile, stage, command)
            job_ids[stage] = job_id
            job_ids_by_training = dict.fromkeys(keys, job_id) | job_ids_by_training
            print(job_id, shlex.join(command) if dry_run else stage.name)


def _check_request(
    profile: Profile, targets: Sequence[str], sbatch_options: Sequence[str], *, dry_run: bool
) -> None:
    run_stages = {
        _format_stage_name(profile, run, seed): run
        for run in profile.all_runs
        for seed in profile.get_seeds(run)
    }
    runs = [run_stages[name] for name in targets if name in run_stages]
    report_targets = [name for name in targets if name not in run_stages]
    if report_targets or not targets:
        runs += select_runs(profile, report_targets)
    requests_gpus = any(option.startswith(_GPU_OPTIONS) for option in sbatch_options)
    if requests_gpus and resolve_device_type(profile) == "cpu":
        raise InputError("the jobs request GPUs but would be planned for cpu; set `device: cuda`")
    check_runs(profile, runs, offline=dry_run)


def _format_stage_name(profile: Profile, run: Run, seed: int) -> str:
    if run.target == USER_TARGET:
        return f"own-run@{run.method}-{run.setup}-{seed}"
    return f"one-seed-run@{run}" if run in profile.one_seed_runs else f"run@{run}-{seed}"


def _read_training_keys(stage: PipelineStage) -> list[str]:
    if stage.cmd.split()[1] != "run":
        return []
    plan = read_plan(Path(stage.deps[0].fs_path))
    return [training["key"] for training in (plan["training"], plan["trunk"]) if training]


def _build_sbatch_command(
    stage: PipelineStage, dependencies: set[str], options: Sequence[str], log_directory: Path
) -> list[str]:
    if not COMMANDS[stage.cmd.split()[1]].needs_gpu:
        options = [option for option in options if not option.startswith(_GPU_OPTIONS)]
    if dependencies:
        options = [
            *options,
            f"--dependency=afterok:{':'.join(sorted(dependencies))}",
            "--kill-on-invalid-dep=yes",
        ]
    dvc_command = shlex.join([*DVC_REPRO, "--single-item", stage.name])
    command = [
        "sbatch",
        "--parsable",
        f"--job-name={stage.name}",
        f"--output={log_directory}/%j.log",
    ]
    return [*command, *options, f"--wrap={dvc_command}"]


def _run_sbatch(profile: Profile, stage: PipelineStage, command: list[str]) -> str:
    """Return the job's ID."""
    process = subprocess.run(command, cwd=profile.directory, capture_output=True, text=True)
    if process.returncode:
        raise InputError(f"sbatch rejected {stage.name}: {process.stderr.strip()}")
    return process.stdout.strip().partition(";")[0]
