"""Checks that every dataset and weight file of some targets is present, before anything trains."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import indent
from typing import TYPE_CHECKING, NamedTuple

from benchmarks.profile import Profile, Run
from benchmarks.stages import read_report_stages, select_runs
from benchmarks.tables.published import read_published_image_counts
from ffs_mmdet.scores.encoder_files import REPOSITORY, WEIGHTS_FILE, fetch_encoder
from ffs_mmdet.utils.errors import InputError
from ffs_mmdet.utils.files import write_json

# The modules that read configs, data and weights are imported lazily: `dvc repro` runs this
# module every time, and on generated data it needs none of them.
if TYPE_CHECKING:
    from benchmarks.runs.inputs import DataRequest, ManifestEntry, RequestRole


class DatasetStatus(NamedTuple):
    setup: str
    request: DataRequest
    manifest_entry: ManifestEntry


def check_inputs(profile: Profile, targets: Sequence[str], *, offline: bool = False) -> None:
    """Raise an `InputError` that lists all that `targets` need and lack."""
    check_runs(profile, select_runs(profile, targets), offline=offline)


def check_runs(profile: Profile, runs: Sequence[Run], *, offline: bool) -> None:
    _check_statuses(profile, runs, inspect_datasets(profile, runs), offline=offline)


def check_dvc_targets(profile: Profile) -> None:
    """The stage before `plan`. It reads the manifests, so no dataset is read twice."""
    targets = _find_dvc_targets()
    runs = [] if targets is None else select_runs(profile, targets)
    if runs := [run for run in runs if run.setup in profile.real_setups]:
        statuses = inspect_datasets(profile, runs, from_manifests=True)
        _check_statuses(profile, runs, statuses, offline=False)
    # DVC orders stages by their files.
    write_json(profile.work / "preflight.json", "passed")


def _find_dvc_targets() -> list[str] | None:
    """Return the targets on the calling DVC process's command line, as DVC tells a stage nothing.

    An empty list means all targets. None means no table or figure, as in `dvc repro plan`.
    """
    import psutil

    for process in psutil.Process().parents():
        try:
            words = process.cmdline()
        except psutil.Error:
            continue
        start = next((index for index, word in enumerate(words) if Path(word).name == "dvc"), None)
        if start is not None and {"repro", "run"} & set(words[start:]):
            return parse_dvc_targets(words[start + 1 :])
    return None


def parse_dvc_targets(dvc_arguments: list[str]) -> list[str] | None:
    from dvc.cli import parse_args

    addresses = getattr(parse_args(dvc_arguments), "targets", None) or ["dvc.yaml"]
    names = [address.rpartition(":")[2] for address in addresses]
    if any(name.endswith("dvc.yaml") for name in names):
        return []
    return [name for name in names if name in read_report_stages()] or None


def inspect_datasets(
    profile: Profile, runs: Iterable[Run], *, from_manifests: bool = False
) -> list[DatasetStatus]:
    """Return the status of each dataset of `runs`, by default from its files."""
    from benchmarks.runs.inputs import inspect_dataset, list_data_requests, read_manifest_entries

    runs_by_request = {request: run for run in runs for request in list_data_requests(profile, run)}
    statuses = []
    for request, run in runs_by_request.items():
        if from_manifests:
            entry = read_manifest_entries(profile, run)[request]
        else:
            entry = inspect_dataset(request)
        statuses.append(DatasetStatus(run.setup, request, entry))
    return statuses


def _check_statuses(
    profile: Profile, runs: Sequence[Run], statuses: Sequence[DatasetStatus], *, offline: bool
) -> None:
    print(_format_image_counts(profile, statuses))
    errors = describe_missing_data(statuses)
    errors += describe_missing_weights(profile, runs, download=not (offline or errors))
    raise_if_missing(errors)
    print("All datasets and weight files are present.")


def raise_if_missing(errors: Sequence[str]) -> None:
    if errors:
        raise InputError("\n\n".join(["these inputs are missing or unusable:", *errors]))


def describe_missing_data(statuses: Iterable[DatasetStatus]) -> list[str]:
    """Return one paragraph per dataset directory: its unreadable splits, and where to get them."""
    from benchmarks.fetch import describe_download

    causes: dict[str, dict[str, None]] = {}
    for _, request, entry in statuses:
        if "error" in entry:
            directory_name = request.source.partition(":")[0].partition("/")[0] or request.source
            causes.setdefault(directory_name, {})[f"{request.source}: {entry['error']}"] = None
    return [
        f"{name}\n" + indent("\n".join([*lines, describe_download(name)]), "  ")
        for name, lines in causes.items()
    ]


def describe_missing_weights(profile: Profile, runs: Sequence[Run], *, download: bool) -> list[str]:
    """Return one paragraph per weight file that is not cached, after downloading if `download`."""
    from benchmarks.runs.configs import resolve_config
    from benchmarks.runs.inputs import is_on_leaderboard, list_weight_names, needs_encoder
    from ffs_mmdet.compat.checkpoints import download_weights, find_cached_weights, get_weights_url
    from ffs_mmdet.storage.mmdetection_config import has_frozen_encoder

    errors = []
    configs = [resolve_config(profile, run, seed=0) for run in runs]
    for name in dict.fromkeys(name for config in configs for name in list_weight_names(config)):
        try:
            if find_cached_weights(name):
                continue
            # For a local path, this raises without network access.
            if download or "://" not in name:
                download_weights(name)
            else:
                errors.append(_describe_uncached(name, get_weights_url(name)))
        except (InputError, OSError) as error:
            errors.append(f"{name}\n  {error}")
    has_leaderboard = any(is_on_leaderboard(profile, run) for run in runs)
    has_encoder_backbone = any(has_frozen_encoder(config["model"]) for config in configs)
    if has_encoder_backbone or (has_leaderboard and needs_encoder(profile.scores)):
        errors += _describe_missing_encoder(download=download)
    return errors


def _describe_uncached(name: str, url: str) -> str:
    return f"{name}\n  Not cached. Once the datasets are present, `stage check` downloads {url}"


def _describe_missing_encoder(*, download: bool) -> list[str]:
    from huggingface_hub import try_to_load_from_cache

    from benchmarks.runs.environment import get_encoder_directory

    name = REPOSITORY
    if not get_encoder_directory():
        if isinstance(try_to_load_from_cache(name, WEIGHTS_FILE), str):
            return []
        if not download:
            return [_describe_uncached(name, f"https://huggingface.co/{name}")]
    try:
        fetch_encoder()
    except InputError as error:
        return [f"{name}\n  {error}"]
    return []


def _format_image_counts(profile: Profile, statuses: Sequence[DatasetStatus]) -> str:
    """Tabulate each readable dataset's image count beside that of the paper's counterpart."""
    from tabulate import tabulate

    paper_setups = {setup: paper_setup for paper_setup, setup in profile.stands_for.items()}
    groups: dict[tuple[str, RequestRole, str], list[DatasetStatus]] = {}
    for status in statuses:
        role, source, _ = status.request
        dataset_name = paper_setups.get(status.setup, status.setup).partition("_")[2]
        # The paper counts its training sources together.
        key = (dataset_name, role, "" if role == "train" else source)
        groups.setdefault(key, []).append(status)
    rows = []
    for (dataset_name, role, source), group in groups.items():
        if not (readable := [status for status in group if "error" not in status.manifest_entry]):
            continue
        count = sum(status.manifest_entry["image_count"] for status in readable)
        paper_counts = read_published_image_counts().get(dataset_name, {})
        expected = paper_counts.get(source.partition(":")[0] if role == "outliers" else role)
        comparison = [f"{expected:,}", f"{count - expected:+,}"] if expected else ["-", "-"]
        sources = " + ".join(status.request.source for status in readable)
        if role == "outliers":
            sources += f" ({readable[0].manifest_entry['selection']})"
        rows.append([readable[0].setup.partition("_")[2], role, sources, f"{count:,}", *comparison])
    headers = ["data", "role", "source", "images", "paper", "difference"]
    table = tabulate(rows, headers, disable_numparse=True)
    return f"{table}\nTraining counts exclude images without objects.\n" if rows else ""
