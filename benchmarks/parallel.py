"""A profile's runs in several local processes. DVC executes one stage at a time.

The runs fill the store, so the `dvc repro` that follows only links their results.
"""

import os
import subprocess
import time
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks.preflight import check_runs
from benchmarks.profile import ROOT, Profile, Run
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.runs.store import get_detections_directory, has_failed, is_trained
from benchmarks.stages import reproduce_plans, select_runs
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.threads import count_cpus_per_rank

_POLL_SECONDS = 0.5


def run_in_parallel(
    profile: Profile, targets: Sequence[str], *, run_patterns: Sequence[str] | None, jobs: int
) -> None:
    """Execute the runs of `targets` that the store lacks, in the order of `targets`."""
    runs = [
        run
        for selection in [[target] for target in targets] or [[]]
        for run in select_runs(profile, selection)
        if any(fnmatchcase(run.name, pattern) for pattern in run_patterns or ["*"])
    ]
    if not runs:
        raise InputError("no run is selected; `stage estimate` lists them")
    check_runs(profile, runs, offline=False)
    reproduce_plans(profile)
    if failed_logs := _execute_all(list_pending_results(profile, runs), jobs):
        raise InputError("\n  ".join(["these runs failed:", *map(str, failed_logs)]))
    print("All runs are in the store; `dvc repro` writes the tables.")


def list_pending_results(profile: Profile, runs: Iterable[Run]) -> list[RunResult]:
    """Return one result for each training and evaluation that the store lacks."""
    pending: dict[Path, RunResult] = {}
    for run in runs:
        for result in list_seed_results(profile, run):
            directory = get_detections_directory(profile, result.plan)
            if not (directory.exists() or has_failed(profile, result.plan["training"])):
                pending.setdefault(directory, result)
    return list(pending.values())


def find_startable(pending: Iterable[RunResult], active: Iterable[RunResult]) -> RunResult | None:
    """Return the first result that would not wait for a lock that one of `active` holds."""
    locked_keys = {key for result in active for key in _list_locked_keys(result)}
    return next(
        (result for result in pending if locked_keys.isdisjoint(_list_locked_keys(result))), None
    )


def _list_locked_keys(result: RunResult) -> list[str]:
    training, prefix = result.plan["training"], result.plan["trunk"]
    if prefix and not is_trained(result.profile, prefix):
        return [training["key"], prefix["key"]]
    return [training["key"]]


def _execute_all(pending: list[RunResult], job_count: int) -> list[Path]:
    """Return the log files of the runs that failed."""
    active: dict[subprocess.Popen[bytes], RunResult] = {}
    failed_logs = []
    try:
        while pending or active:
            while len(active) < job_count and (result := find_startable(pending, active.values())):
                pending.remove(result)
                active[_start_process(result, job_count)] = result
                print(f"Started {result.run}, seed {result.seed}; {len(pending)} left", flush=True)
            time.sleep(_POLL_SECONDS)
            for process in [process for process in active if process.poll() is not None]:
                log_file = _get_log_file(active.pop(process))
                failed_logs += [log_file] if process.returncode else []
    finally:
        for process in active:
            process.terminate()
    return failed_logs


def _get_log_file(result: RunResult) -> Path:
    return result.profile.work / "logs" / f"{result.run}-{result.seed}.log"


def _start_process(result: RunResult, job_count: int) -> subprocess.Popen[bytes]:
    thread_count = max(1, count_cpus_per_rank() // job_count)
    log_file = _get_log_file(result)
    log_file.parent.mkdir(parents=True, exist_ok=True)
    with log_file.open("wb") as log:
        return subprocess.Popen(
            [ROOT / "benchmarks/stage", "run", str(result.run), str(result.seed)],
            cwd=result.profile.directory,
            env={"OMP_NUM_THREADS": str(thread_count), **os.environ},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
