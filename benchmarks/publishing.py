"""One small archive of every run's boxes and scores, and the tables rebuilt from it alone."""

import json
import lzma
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import compaction
from benchmarks.commands import run_command
from benchmarks.profile import MONITOR, TABLES, Profile
from benchmarks.runs.records import DETECTIONS_DIRECTORY, FILE_LIST, RECORD_FILE, get_plan_keys
from benchmarks.runs.result import RunResult, list_seed_results
from benchmarks.tables.published import map_paper_run, read_published_table
from benchmarks.tables.results import find_energy_result
from ffs_mmdet.utils.errors import InputError, NothingToScoreError
from ffs_mmdet.utils.files import write_atomically, write_json

ARCHIVE_FILE = "scores.tar.xz"
# These need neither data nor models.
_REBUILD_COMMANDS = (
    *(f"write-table {target}" for target in TABLES),
    *("write-leaderboard", "write-differences", "write-checks", "write-monitor"),
    "write-score-tuning",
    *("draw-sweeps figure3", "draw-sweeps figure5", "write-report"),
)
# Tuned for four-byte values.
_XZ_FILTERS = [
    {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**26, "lc": 2, "lp": 2, "pb": 2}
]


def publish_results(profile: Profile) -> None:
    """Archive the runs, with the archive's own that are still current, and rebuild the tables."""
    results = [result for run in profile.all_runs for result in list_seed_results(profile, run)]
    # Runs that share a training become adjacent, so that their duplicate data compresses.
    results.sort(key=_get_keys)
    with TemporaryDirectory() as temporary_directory:
        staging_profile = replace(profile, work=Path(temporary_directory))
        if (profile.results / ARCHIVE_FILE).exists():
            extract_archive(profile, staging_profile.work)
        paths = list(_stage_runs(results, staging_profile))
        with (
            write_atomically(profile.results / ARCHIVE_FILE) as temporary_path,
            lzma.open(temporary_path, "w", filters=_XZ_FILTERS) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as archive,
        ):
            for path in paths:
                archive.add(path, path.relative_to(temporary_directory), filter=_strip_metadata)
    rebuild_tables(profile)


def rebuild_tables(profile: Profile) -> None:
    with TemporaryDirectory() as temporary_directory:
        extracted_profile = extract_archive(profile, Path(temporary_directory))
        for command in _REBUILD_COMMANDS:
            run_command(extracted_profile, *command.split())


def extract_archive(profile: Profile, directory: Path) -> Profile:
    """Extract the archive into `directory`, and return the profile with that as its `work`."""
    try:
        with tarfile.open(profile.results / ARCHIVE_FILE) as archive:
            archive.extractall(directory, filter="data")
    except (tarfile.TarError, EOFError, lzma.LZMAError) as error:
        raise InputError(f"{profile.results / ARCHIVE_FILE}: damaged ({error})") from error
    return replace(profile, work=directory)


def _strip_metadata(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def _get_keys(result: RunResult) -> tuple[str, ...]:
    """Runs with equal keys have the same detections."""
    return tuple(get_plan_keys(result.plan))


def _compute_min_objectness(result: RunResult) -> float:
    """Return the objectness from which the result's table reads a box's score."""
    target, profile = result.run.target, result.profile
    rows = read_published_table(target)["rows"] if target in TABLES else []
    protocols = {map_paper_run(profile, target, row["run"]): row.get("protocol") for row in rows}
    if target == MONITOR or protocols.get(result.run) == "B":
        return 0.0
    sources = [result, find_energy_result(result)] if target == "fair" else [result]
    try:
        return min(source.thresholds.confidence for source in sources if not source.error)
    except NothingToScoreError:
        return 0.0


def _export_run(result: RunResult, staged: RunResult, min_objectness: float) -> None:
    record, thresholds = result.record.copy(), None
    if not result.error:
        with suppress(NothingToScoreError):
            record["cuts"] = thresholds = result.thresholds
        record["min_objectness"] = min_objectness
        output_directory = staged.directory / DETECTIONS_DIRECTORY
        for file in result.detections:
            boxes = compaction.read_rounded_boxes(file, result.plan["scores"], thresholds)
            if min_objectness and file is result.detections.inliers:
                boxes = compaction.thin_inlier_boxes(boxes, file, min_objectness)
            elif min_objectness:
                boxes = compaction.thin_other_boxes(boxes, file, min_objectness)
            compaction.write_compact_file(file, boxes, output_directory)
        shutil.copy(result.directory / DETECTIONS_DIRECTORY / FILE_LIST, output_directory)
    write_json(staged.directory / RECORD_FILE, record)


def _stage_runs(results: Sequence[RunResult], staging_profile: Profile) -> Iterator[Path]:
    """Yield the plan files and run directories, of which `staging_profile` has the earlier ones."""
    # Runs that share their detections get equal files, which compress to one.
    minimums: dict[tuple[str, ...], float] = {}
    for result in results:
        if not result.error:
            keys = _get_keys(result)
            minimums[keys] = min(minimums.get(keys, 1.0), _compute_min_objectness(result))
    for result in results:
        staged = replace(result, profile=staging_profile)
        staged.plan_file.parent.mkdir(parents=True, exist_ok=True)
        # A data error may contain local paths.
        plan_text = json.dumps({**result.plan, "data_error": None})
        staged.plan_file.write_text(plan_text, encoding="utf-8")
        yield staged.plan_file
        if result.record:
            shutil.rmtree(staged.directory, ignore_errors=True)
            _export_run(result, staged, minimums.get(_get_keys(result), 0.0))
        # An earlier record counts only if it has the keys of the new plan.
        if staged.record:
            yield staged.directory
