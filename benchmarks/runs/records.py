"""The JSON files of a run. Published archives contain them, so their keys are stable."""

import json
from pathlib import Path
from typing import NotRequired, TypedDict

RECORD_FILE, DETECTIONS_DIRECTORY, FILE_LIST = "outcome.json", "detections", "files.json"
# The `backbone` of a detector that does not compete on equal terms with the paper's.
FROZEN_ENCODER_NAME = "DINOv2 (outside pretraining)"


class RunDescription(TypedDict):
    """The table columns that describe a training."""

    recipe: str
    backbone: str
    schedule: str
    weight: str


class TrainingPlan(TypedDict):
    key: str  # a hash of config, code, data and environment, which names its store directory
    config: str  # as text, since JSON has no tuples


class EvaluationPlan(TypedDict):
    classes: list[str]
    inliers: str
    outliers: list[str]
    mixed: list[str]
    divided: list[str]  # the sources that are partitioned into tuning and reported images
    tuning: bool  # whether to evaluate on the tuning images
    scores: list[str]  # to fit and compute besides the method's score
    image_count: NotRequired[int | None]  # a rehearsal's limit per dataset


class Plan(TypedDict):
    """Everything that determines a run. Published plans may lack the optional keys."""

    description: RunDescription
    data_error: str | None
    device: NotRequired[str]
    test: EvaluationPlan
    scores: list[str]  # the scores that its tables show
    training: TrainingPlan
    trunk: TrainingPlan | None  # the shared prefix of the training
    detection_key: str
    outcome_key: NotRequired[str]  # a hash of the code that writes the RunRecord


class RunRecord(TypedDict, total=False):
    keys: list[str]  # `get_plan_keys` of the plan that was run
    failure: str
    training: dict[str, float]  # the mean of each logged value over the last steps
    probe: dict[str, float]
    cuts: tuple[float, float | None]  # the fields of `DetectionThresholds`
    min_objectness: float  # in a published archive, the boxes below it have no score


def read_plan(file: Path) -> Plan:
    return json.loads(file.read_bytes())


def get_plan_keys(plan: Plan) -> list[str]:
    keys = (plan["training"]["key"], plan["detection_key"], plan.get("outcome_key"))
    return [key for key in keys if key]
