"""The output of one run with one seed, as tables and figures read it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.profile import ConfigValues, Profile, Run
from benchmarks.runs.records import (
    DETECTIONS_DIRECTORY,
    FILE_LIST,
    RECORD_FILE,
    Plan,
    RunRecord,
    get_plan_keys,
    read_plan,
)
from ffs_mmdet.evaluation.calibration import read_detection_thresholds
from ffs_mmdet.evaluation.detections import Detections
from ffs_mmdet.evaluation.postprocessing import DetectionThresholds
from ffs_mmdet.storage.literal_config import parse_config
from ffs_mmdet.storage.model_directory import ModelDirectory, read_model
from ffs_mmdet.structures.datasets import EvaluationSets

NOT_RUN = "not run"


@dataclass(frozen=True)
class RunResult:
    profile: Profile
    run: Run
    seed: int

    @property
    def directory(self) -> Path:
        return self.profile.get_run_directory(self.run, self.seed)

    @property
    def plan_file(self) -> Path:
        return self.profile.get_plan_file(self.run, self.seed)

    @cached_property
    def plan(self) -> Plan:
        return read_plan(self.plan_file)

    @property
    def config(self) -> ConfigValues:
        return parse_config(self.plan["training"]["config"], self.plan_file)

    @cached_property
    def record(self) -> RunRecord:
        """Empty if the run was never executed, or was executed from an outdated plan."""
        file = self.directory / RECORD_FILE
        record: RunRecord = json.loads(file.read_bytes()) if file.exists() else {}
        return record if record.get("keys") == get_plan_keys(self.plan) else {}

    @property
    def error(self) -> str | None:
        if "failure" in self.record:
            return f"failed: {self.record['failure']}"
        return None if self.record else NOT_RUN

    @property
    def model(self) -> ModelDirectory:
        return read_model(self.directory)

    @cached_property
    def detections(self) -> EvaluationSets[Detections]:
        directory = self.directory / DETECTIONS_DIRECTORY
        names = json.loads((directory / FILE_LIST).read_bytes())
        inliers, *others = (Detections(directory / name) for name in names)
        return EvaluationSets(
            inliers,
            outliers=[file for file in others if not file.metadata.is_mixed],
            mixed=[file for file in others if file.metadata.is_mixed],
        )

    @cached_property
    def thresholds(self) -> DetectionThresholds:
        """Published boxes are rounded, so their record has the thresholds of the exact ones."""
        if "cuts" in self.record:
            return DetectionThresholds(*self.record["cuts"])
        return read_detection_thresholds(self.detections.inliers)


def list_seed_results(profile: Profile, run: Run) -> list[RunResult]:
    """Return one result per seed; none if the profile does not contain `run`."""
    return [RunResult(profile, run, seed) for seed in profile.get_seeds(run)]
