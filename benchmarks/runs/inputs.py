"""The datasets and weight files that a run reads."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple, TypedDict

from benchmarks.profile import (
    LEADERBOARD,
    MONITOR,
    TUNING_TARGETS,
    USER_TARGET,
    ConfigValues,
    Profile,
    Run,
)
from benchmarks.runs.configs import resolve_config
from benchmarks.runs.tuning_sets import resolve_tuning_source
from benchmarks.runs.variants import get_value, iterate_nested_configs
from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.fingerprint import compute_fingerprint
from ffs_mmdet.datasets.flaws import format_flaw
from ffs_mmdet.scores import SCORES
from ffs_mmdet.storage.mmdetection_config import get_dataset_config
from ffs_mmdet.structures.datasets import FlawAction
from ffs_mmdet.utils.errors import InputError

_IMAGE_LOSSES = (FlawAction.IMAGE_SKIPPED, FlawAction.NO_BOXES_ASSUMED)

type RequestRole = Literal["train", "inliers", "outliers", "mixed"]
type ManifestEntries = dict[DataRequest, ManifestEntry]


class ManifestEntry(TypedDict, total=False):
    """Has either `error` or all other keys."""

    fingerprint: str
    image_count: int
    selection: str
    error: str


class DataRequest(NamedTuple):
    role: RequestRole
    source: str
    classes: tuple[str, ...]

    @property
    def key(self) -> str:
        """Identifies the request in a setup's manifest."""
        digest = hashlib.sha256(json.dumps(self.classes).encode()).hexdigest()[:8]
        return f"{self.role} {self.source} {digest}"


def is_on_leaderboard(profile: Profile, run: Run) -> bool:
    """Whether the leaderboard shows `run` with every score."""
    ranked_setups = {ranked_run.setup for ranked_run in profile.get_runs(LEADERBOARD)}
    return run.target in (LEADERBOARD, USER_TARGET) and run.setup in ranked_setups


def select_outlier_sources(profile: Profile, run: Run, config: ConfigValues) -> list[str]:
    """Tuning uses only `tuning_sources`, so that no reported image affects a setting."""
    sources = config["test_dataloader"]["dataset"]["outliers"]
    if run.target not in TUNING_TARGETS:
        return sources
    tuned_sources = [source for source in sources if source in profile.tuning_sources]
    return [resolve_tuning_source(profile, source) for source in tuned_sources]


def select_mixed_sources(profile: Profile, run: Run) -> list[str]:
    """The Situation Monitor's near set is a mixed set too, unless the run holds out classes."""
    has_near_set = run.target == MONITOR and run.setup in profile.held_out
    has_near_set = has_near_set and _remove_hold_out(profile, run) == run
    return (
        profile.mixed.get(run.setup, []) if has_near_set or is_on_leaderboard(profile, run) else []
    )


def _remove_hold_out(profile: Profile, run: Run) -> Run:
    groups = profile.held_out.get(run.setup, {})
    variants = [variant for variant in run.variant.split("+") if variant not in groups]
    return replace(run, variant="+".join(variants))


def list_data_requests(profile: Profile, run: Run) -> list[DataRequest]:
    """A run that holds out classes repartitions its setup's datasets, so it requests those."""
    config = resolve_config(profile, _remove_hold_out(profile, run), seed=0)
    train, test = get_dataset_config(config, "train"), get_dataset_config(config, "test")
    classes = tuple(test["classes"])
    training_outliers = filter(None, [get_value(config, "model.regulariser.source")])
    outlier_sources = [*select_outlier_sources(profile, run, config), *training_outliers]
    return [
        *(DataRequest("train", source, tuple(train["classes"])) for source in train["sources"]),
        DataRequest("inliers", test["inliers"], classes),
        *(DataRequest("outliers", source, classes) for source in outlier_sources),
        *(DataRequest("mixed", source, classes) for source in select_mixed_sources(profile, run)),
    ]


def read_manifest_entries(profile: Profile, run: Run) -> ManifestEntries:
    file = profile.get_manifest_file(run.setup)
    manifest, requests = json.loads(file.read_bytes()), list_data_requests(profile, run)
    if any(request.key not in manifest for request in requests):
        raise InputError(f"{file}: outdated; run `dvc repro plan`")
    return {request: manifest[request.key] for request in requests}


def inspect_dataset(request: DataRequest) -> ManifestEntry:
    role, source, classes = request
    readers = {"inliers": splits.read_inlier_set, "outliers": splits.read_outlier_set}
    try:
        if role == "train":
            dataset = splits.read_training_set([source], classes)
        else:
            dataset = readers.get(role, splits.read_mixed_set)(source, classes)
    except InputError as error:
        # The config fixes the split, so the readers' list of other splits would mislead.
        cause = str(error).partition("\nExpected layout")[0].partition("; add one of")[0]
        return {"error": cause}
    # The readers tolerate a few lost images, but a table must compare with published ones.
    if losses := [flaw for flaw in dataset.flaws if flaw.action in _IMAGE_LOSSES]:
        return {"error": f"is incomplete ({len(losses)} flawed in all): {format_flaw(losses[0])}"}
    return {
        "fingerprint": compute_fingerprint(dataset),
        "image_count": len(dataset.images),
        "selection": dataset.selection or dataset.split,
    }


def list_weight_names(config: ConfigValues) -> list[str]:
    """Return the paths, URLs and zoo names of the checkpoints that initialize a training."""
    names = [
        node["checkpoint"]
        for node in iterate_nested_configs(config["model"])
        if node.get("type") == "Pretrained"
    ]
    return list(dict.fromkeys(filter(None, [*names, get_value(config, "load_from")])))


def needs_encoder(score_names: Iterable[str]) -> bool:
    return any("embeddings" in SCORES[name].needs for name in score_names)
