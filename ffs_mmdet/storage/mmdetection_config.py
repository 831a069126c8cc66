"""What a model directory records of its MMDetection config, read without importing MMDetection."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict

from ffs_mmdet.storage.literal_config import format_config, parse_config, to_builtin
from ffs_mmdet.storage.relative_paths import make_paths_absolute, make_paths_relative
from ffs_mmdet.utils.files import write_atomically

BACKEND_NAME = "mmdetection"
CONFIG_FILE, WEIGHTS_FILE = "config.py", "weights.pth"


class ConfigSummary(TypedDict):
    """Fields of `ModelDirectory`."""

    method_score: str
    training_sources: tuple[str, ...]
    validation_source: str | None


def read_config(directory: Path) -> dict[str, Any]:
    file = directory / CONFIG_FILE
    text = file.read_text(encoding="utf-8-sig", errors="replace")
    return make_paths_absolute(parse_config(text, file), directory)


def write_config(config: Mapping[str, Any], directory: Path, model_path: Path) -> None:
    """Write into `directory`, with paths relative to `model_path`, its final location."""
    text = format_config(make_paths_relative(to_builtin(config), model_path))
    with write_atomically(directory / CONFIG_FILE) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def get_dataset_config(config: Mapping[str, Any], stage: str) -> dict[str, Any]:
    """Return the "train", "val" or "test" dataset without its wrappers, or an empty config."""
    dataset = config.get(f"{stage}_dataloader") or {}
    while "dataset" in dataset:
        dataset = dataset["dataset"]
    return dataset


def has_frozen_encoder(model: Mapping[str, Any]) -> bool:
    """Whether the backbone of the config `model` is the verifier's encoder."""
    return (model.get("backbone") or {}).get("type") == "FrozenDINOv2"


def get_method_score(config: Mapping[str, Any]) -> str:
    evaluator = config.get("test_evaluator")
    return evaluator.get("score", "energy") if isinstance(evaluator, dict) else "energy"


def summarize_config(config: Mapping[str, Any]) -> ConfigSummary:
    training_set = get_dataset_config(config, "train")
    sources = training_set.get("sources", ())
    if "ann_file" in training_set:
        data_root = Path(training_set.get("data_root") or "")
        sources = str((data_root / training_set["ann_file"]).absolute())
    validation_set = get_dataset_config(config, "val") or get_dataset_config(config, "test")
    return {
        "method_score": get_method_score(config),
        "training_sources": (sources,) if isinstance(sources, str) else tuple(sources),
        "validation_source": validation_set.get("inliers"),
    }
