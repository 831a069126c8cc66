"""The training time of each method, from interleaved steps on one device."""

import copy
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

import benchmarks.runs.subsampling  # noqa: F401  (registers DatasetSlice)
from benchmarks.hardware import describe_hardware
from benchmarks.profile import ConfigValues, Profile, Run
from benchmarks.runs.records import RunDescription
from benchmarks.runs.result import RunResult
from benchmarks.stepping import StepTimer
from benchmarks.tables.measurements import Failure, compute_mean_and_deviation, drop_failures
from benchmarks.tables.published import map_paper_run, read_published_timing
from benchmarks.tables.render import SECTION, Cells, write_table
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel

WARM_UP_STEPS = 3


class _TimedConfig(NamedTuple):
    run: Run  # names the row
    result: RunResult  # provides the weights
    config: ConfigValues


class _StepTimes(TypedDict):
    before_ms: float  # per step before `start_iter`
    after_ms: float
    hours: float


class _PublishedTime(TypedDict, total=False):
    run: str
    hours: float


class _Row(RunDescription):
    run: str
    label: str
    seeds: dict[str, _StepTimes | Failure]
    setup: str
    published: _PublishedTime
    comparable_with_paper: bool
    fingerprint: str
    real_data: bool


def write_timing(profile: Profile) -> None:
    runs, machine = profile.get_runs("timing", with_user_runs=True), describe_hardware()
    rows: dict[Run, _Row] = {}
    for seed in profile.seeds:
        results = [RunResult(profile, run, seed) for run in runs if seed in profile.get_seeds(run)]
        configs = [timed for result in results for timed in _iterate_configs(result)]
        times = _time_interleaved(profile, [timed for timed in configs if not timed.result.error])
        for run, result, _ in configs:
            if run not in rows:
                rows[run] = _create_row(run, result, machine["device"], machine["fingerprint"])
            rows[run]["seeds"][str(seed)] = Failure(result.error) if result.error else times[run]
    write_table(
        profile,
        "timing",
        title="Training time",
        cells=list(map(_format_row, rows.values())),
        notes=[
            f"Measured interleaved on {machine['device']}, {machine['threads']} threads, torch "
            f"{machine['torch']} (fingerprint {machine['fingerprint']}): the median of "
            f"{profile.timed_steps} steps of one rank, after {WARM_UP_STEPS} to warm up.",
            "Hours are an estimate: those medians times the schedule, without data loading or "
            "communication between ranks.",
            "The paper's hours are published values from four A100-SXM4 GPUs.",
        ],
        data={"hardware": machine, "rows": list(rows.values())},
    )


def _create_row(run: Run, result: RunResult, device: str, fingerprint: str) -> _Row:
    profile, paper = result.profile, read_published_timing()
    matches: Iterator[_PublishedTime] = (
        {"run": name, "hours": hours}
        for name, hours in paper["hours"].items()
        if map_paper_run(profile, "timing", name) == run
    )
    published = next(matches, _PublishedTime())
    is_comparable = (
        paper["hardware"]["device"] in device
        and paper["hardware"]["processes"] == profile.processes
        and not profile.rehearsal
        and published.get("run") == run.name
    )
    return {
        "run": run.name,
        "label": run.label,
        "seeds": {},
        "setup": run.setup,
        **result.plan["description"],
        "published": published,
        "comparable_with_paper": is_comparable,
        "fingerprint": fingerprint,
        "real_data": run.setup in profile.real_setups,
    }


def _iterate_configs(result: RunResult) -> Iterator[_TimedConfig]:
    """Yield the run's config and, for VOS, also one with the sampler as published."""
    run, config = result.run, result.config
    yield _TimedConfig(run, result, config)
    if run.method == "vos":
        literal_config = copy.deepcopy(config)
        literal_config["model"]["roi_head"]["synthesizer"]["sampler"] = "literal"
        yield _TimedConfig(replace(run, variant="literal"), result, literal_config)


def _time_interleaved(profile: Profile, configs: Sequence[_TimedConfig]) -> dict[Run, _StepTimes]:
    timers = {
        run: StepTimer(config, MMDetectionModel(result.model).read_weights(), profile.processes)
        for run, result, config in configs
    }
    seconds: dict[Run, tuple[list[float], list[float]]] = {run: ([], []) for run in timers}
    for _ in range(WARM_UP_STEPS + profile.timed_steps):
        for run, _result, config in configs:
            iterations = (0, config["model"]["roi_head"]["start_iter"])
            for iteration, phase_seconds in zip(iterations, seconds[run], strict=True):
                phase_seconds.append(timers[run].time_step(iteration))
    times: dict[Run, _StepTimes] = {}
    for run, _result, config in configs:
        before, after = (statistics.median(phase[WARM_UP_STEPS:]) for phase in seconds[run])
        max_iters = config["train_cfg"]["max_iters"]
        start_iter = min(config["model"]["roi_head"]["start_iter"], max_iters)
        hours = (start_iter * before + (max_iters - start_iter) * after) / 3600
        times[run] = {"before_ms": 1000 * before, "after_ms": 1000 * after, "hours": hours}
    return times


def _format_row(row: _Row) -> Cells:
    seeds: list[_StepTimes] = drop_failures(row["seeds"].values())

    def format_time(name: str, specification: str) -> str:
        if not seeds:
            return next(seed.status for seed in row["seeds"].values() if isinstance(seed, Failure))
        mean, deviation = compute_mean_and_deviation(seeds, name)
        suffix = f" ± {deviation:{specification}}" if len(seeds) > 1 else ""
        return f"{mean:{specification}}{suffix}"

    return {
        SECTION: row["setup"],
        "Method": row["label"],
        "Schedule": row["schedule"],
        "Step before the start (ms)": format_time("before_ms", ".1f"),
        "Step after it (ms)": format_time("after_ms", ".1f"),
        "Hours (estimate)": format_time("hours", ".3g"),
        "Hours (paper)": str(row["published"].get("hours", "-")),
        "Comparable": "yes" if row["comparable_with_paper"] else "no",
    }
