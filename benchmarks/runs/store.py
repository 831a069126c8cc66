"""The store: one directory per training, named by its key, outside DVC's outputs.

So a killed stage resumes, never from another config's checkpoint, and equal runs are trained once.
"""

from pathlib import Path

from benchmarks.profile import Profile
from benchmarks.runs.records import Plan, TrainingPlan
from ffs_mmdet.storage.model_directory import NAME_IN_WORK_DIR


def get_store_directory(profile: Profile, training: TrainingPlan) -> Path:
    return profile.work / "store" / training["key"]


def get_failure_file(profile: Profile, training: TrainingPlan) -> Path:
    """It exists if the training diverged."""
    return get_store_directory(profile, training) / "failure.txt"


def get_detections_directory(profile: Profile, plan: Plan) -> Path:
    return get_store_directory(profile, plan["training"]) / f"detections-{plan['detection_key']}"


def has_failed(profile: Profile, training: TrainingPlan) -> bool:
    return get_failure_file(profile, training).exists()


def is_trained(profile: Profile, training: TrainingPlan) -> bool:
    """Whether the training has ended, with a model or with a failure."""
    model_directory = get_store_directory(profile, training) / NAME_IN_WORK_DIR
    return model_directory.exists() or has_failed(profile, training)
