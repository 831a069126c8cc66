"""The stages of dvc.yaml: the plans, and the runs that each table or figure reads."""

import subprocess
import sys
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import yaml

from benchmarks.profile import ROOT, Profile, Run
from ffs_mmdet.utils.errors import InputError

DVC_REPRO = [sys.executable, "-m", "dvc", "--wait-for-lock", "repro"]
_RUNS_PREFIX = "${work}/runs/"


class ReportStage(NamedTuple):
    command: list[str]  # the arguments of `benchmarks/stage`
    run_targets: frozenset[str]  # the directories of runs that it reads, also indirectly
    upstream: frozenset[str]  # the report stages that it reads, also indirectly


def reproduce_plans(profile: Profile) -> None:
    if subprocess.run([*DVC_REPRO, "plan"], cwd=profile.directory, check=False).returncode:
        raise InputError("`dvc repro plan` failed; see its output above")


@cache
def read_report_stages() -> dict[str, ReportStage]:
    """Return the stages that write to `results`, each after those it reads."""
    stages: dict[str, ReportStage] = {}
    producers: dict[str, str] = {}
    for name, stage in yaml.safe_load((ROOT / "dvc.yaml").read_bytes())["stages"].items():
        outputs = [next(iter(entry)) for entry in stage.get("outs", ()) if isinstance(entry, dict)]
        if not any(path.startswith("${results}") for path in outputs):
            continue
        paths = stage["deps"]
        targets = {
            path.removeprefix(_RUNS_PREFIX) for path in paths if path.startswith(_RUNS_PREFIX)
        }
        parents = {producers[path] for path in paths if path.startswith("${results}")}
        stages[name] = ReportStage(
            stage["cmd"].split()[1:],
            frozenset(targets.union(*(stages[parent].run_targets for parent in parents))),
            frozenset(parents.union(*(stages[parent].upstream for parent in parents))),
        )
        producers |= dict.fromkeys(outputs, name)
    return stages


def select_report_stages(targets: Sequence[str]) -> dict[str, ReportStage]:
    """Return `targets` and their upstream stages in execution order; all if `targets` is empty."""
    stages = read_report_stages()
    if unknown := [name for name in targets if name not in stages]:
        raise InputError(f"no target {unknown[0]!r}; choose from {', '.join(stages)}")
    selected = set(targets or stages).union(*(stages[name].upstream for name in targets))
    return {name: stage for name, stage in stages.items() if name in selected}


def select_runs(profile: Profile, targets: Sequence[str]) -> list[Run]:
    """Return the runs that `dvc repro TARGETS` executes."""
    stages = select_report_stages(targets).values()
    run_targets = {target for stage in stages for target in stage.run_targets}
    return [run for run in profile.all_runs if run.target in run_targets]
