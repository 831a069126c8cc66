"""A profile's real pipeline for a few steps on a few images, in a directory of its own."""

import shutil
import traceback
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import torch
from filelock import FileLock, Timeout

from benchmarks import preflight
from benchmarks.commands import run_command
from benchmarks.profile import USER_TARGET, Profile, RehearsalSettings, Run
from benchmarks.runs.inputs import DataRequest, inspect_dataset, list_data_requests
from benchmarks.runs.records import RECORD_FILE
from benchmarks.runs.result import RunResult
from benchmarks.runs.variants import FAIR
from benchmarks.stages import select_report_stages, select_runs
from benchmarks.tables.measurements import Failure, evaluate_run
from ffs_mmdet.evaluation.postprocessing import DetectionThresholds
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_json

CPU_RANK_COUNT = 2
# The split that substitutes for a missing one, by role.
_FALLBACK_SPLITS = {"train": "train", "inliers": "val"}
# Variants whose values differ in size only, and so share a code path.
_NUMERIC_SWEEPS = ("blocks", "depth", "width", "k", "s", "projection", "alpha", "batch", "start")


def rehearse_pipeline(
    profile: Profile,
    targets: Sequence[str],
    *,
    run_patterns: Sequence[str] | None,
    ranks: int | None,
    steps: int,
    images: int,
    image_size: int | None,
) -> None:
    """Raise an `InputError` that lists every stage that failed."""
    gpu_count = torch.cuda.device_count()
    if ranks and 0 < gpu_count < ranks:
        raise InputError(f"--ranks must be <= the GPU count {gpu_count}, got {ranks}")
    runs = _filter_runs(select_runs(profile, targets), run_patterns)
    runs, substitutes, notes = _adapt_to_present_data(profile, runs)
    print(*notes, sep="\n")
    if not runs:
        raise InputError("no setup has data to rehearse on; `stage check` lists where to get it")
    preflight.raise_if_missing(preflight.describe_missing_weights(profile, runs, download=True))
    directory = profile.work.with_name(f"{profile.work.name}-rehearsal")
    user_runs = [run for run in runs if run.target == USER_TARGET]
    rehearsal = replace(
        profile,
        profile=f"{profile.profile} REHEARSAL, not a result",
        work=directory,
        results=directory / "tables",
        seeds=profile.seeds[:1],
        processes=ranks or gpu_count or CPU_RANK_COUNT,
        device="auto",
        timed_steps=1,
        runs=[run for run in runs if run.target != USER_TARGET],
        one_seed_runs=[],
        own_methods={run.method: profile.own_methods[run.method] for run in user_runs},
        own_setups=list(dict.fromkeys(run.setup for run in user_runs)),
        mixed={
            setup: [source for source in sources if ("mixed", source) not in substitutes]
            for setup, sources in profile.mixed.items()
        },
        rehearsal=RehearsalSettings(steps, images, image_size, profile.processes, substitutes),
    )
    try:
        with FileLock(directory.with_name(f"{directory.name}.lock"), timeout=0):
            failures = _run_stages(rehearsal, targets)
    except Timeout as error:
        raise InputError(f"{directory}: another rehearsal is using it") from error
    print("", *notes, f"The tables, which are no results, are in {rehearsal.results}", sep="\n")
    if failures:
        raise InputError("\n  ".join([f"the rehearsal failed; logs are in {directory}", *failures]))
    print(f"Rehearsed {len(runs)} runs on {rehearsal.processes} ranks without an error.")


def _filter_runs(runs: Sequence[Run], patterns: Sequence[str] | None) -> list[Run]:
    """Keep the runs that match `patterns`; by default all but a numeric sweep's earlier values."""
    if not patterns:
        return list({_get_sweep_key(run): run for run in runs}.values())
    for pattern in patterns:
        if not any(fnmatchcase(run.name, pattern) for run in runs):
            raise InputError(f"--runs {pattern!r} matches no run; `stage estimate` lists them")
    matches = [run for run in runs if any(fnmatchcase(run.name, glob) for glob in patterns)]
    # The `fair` table takes Energy's confidence threshold.
    baselines = {(FAIR, "energy", run.setup) for run in matches if run.target == FAIR}
    return [
        run for run in runs if run in matches or (run.target, run.method, run.setup) in baselines
    ]


def _get_sweep_key(run: Run) -> Run:
    parameter = run.variant.partition("_")[0]
    return replace(run, variant=parameter) if parameter in _NUMERIC_SWEEPS else run


def _adapt_to_present_data(
    profile: Profile, runs: Sequence[Run]
) -> tuple[list[Run], dict[tuple[str, str], str | None], list[str]]:
    """Return the runs that have data, `RehearsalSettings.substitutes`, and notes for the user."""
    substitutes: dict[tuple[str, str], str | None] = {}
    notes = []
    for _, request, entry in preflight.inspect_datasets(profile, runs):
        if "error" in entry and (key := (request.role, request.source)) not in substitutes:
            substitutes[key] = substitute = _find_substitute(request)
            action = f"Using {substitute} for" if substitute else "Leaving out"
            notes.append(f"{action} {request.source} ({request.role}): {entry['error']}")
    runnable = []
    for run in runs:
        requests = list_data_requests(profile, run)
        roles = {role for role, source, _ in requests if substitutes.get((role, source), source)}
        if missing := [role for role in ("train", "inliers", "outliers") if role not in roles]:
            notes.append(f"Skipped the setup {run.setup}: no data for {', '.join(missing)}")
        else:
            runnable.append(run)
    return runnable, substitutes, list(dict.fromkeys(notes))


def _find_substitute(request: DataRequest) -> str | None:
    if request.role not in _FALLBACK_SPLITS:
        return None
    path = request.source.rpartition(":")[0] or request.source
    source = f"{path}:{_FALLBACK_SPLITS[request.role]}"
    return None if "error" in inspect_dataset(request._replace(source=source)) else source


def _run_stages(profile: Profile, targets: Sequence[str]) -> list[str]:
    """Run every stage, also after a failure, and return a line for each failure."""
    if profile.work.exists():
        shutil.rmtree(profile.work)
    profile.results.mkdir(parents=True)
    for setup in dict.fromkeys(run.setup for run in profile.all_runs):
        run_command(profile, "fingerprint-data", setup)
    run_command(profile, "plan")
    failures, seed = [], profile.seeds[0]
    for run in profile.all_runs:
        error = _try_command(profile, ["run", str(run), str(seed)])
        result = RunResult(profile, run, seed)
        if error := error or result.error:
            failures.append(f"{run}: {error}")
        else:
            _ensure_confidence_threshold(result)
    for name, stage in select_report_stages(targets).items():
        if error := _try_command(profile, stage.command):
            failures.append(f"{name}: {error}")
    if not failures:
        # Each model is as large as a real one, and must not be mistaken for one.
        for name in ("store", "runs"):
            shutil.rmtree(profile.work / name)
    return failures


def _ensure_confidence_threshold(result: RunResult) -> None:
    """Record a threshold of 0 if the best-F1 one leaves no box, so that the metrics still run."""
    evaluation = result.plan["test"]
    measurements = (evaluate_run(result, index) for index in range(len(evaluation["outliers"])))
    # Fitted scores exist only for boxes above the best-F1 threshold.
    if not evaluation["scores"] and any(isinstance(metrics, Failure) for metrics in measurements):
        record = {**result.record, "cuts": DetectionThresholds(0.0, None)}
        write_json(result.directory / RECORD_FILE, record)


def _try_command(profile: Profile, command: Sequence[str]) -> str | None:
    """Return the error's message if the command fails."""
    print("Rehearsing:", *command, flush=True)
    try:
        run_command(profile, *command)
    except InputError as error:
        return str(error)
    except Exception as error:
        traceback.print_exc()
        return repr(error)
    return None
