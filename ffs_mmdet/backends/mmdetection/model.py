"""The config, weights and detector of a model directory whose backend is MMDetection."""

from functools import cached_property
from typing import Any

from torch import Tensor

import ffs_mmdet.plugin  # noqa: F401
from ffs_mmdet.acceleration.switches import Switches
from ffs_mmdet.backends.mmdetection.building import build_for_inference
from ffs_mmdet.compat.checkpoints import read_checkpoint
from ffs_mmdet.engine.model_files import check_weights
from ffs_mmdet.storage.literal_config import validate_config_is_data
from ffs_mmdet.storage.mmdetection_config import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    get_dataset_config,
    read_config,
)
from ffs_mmdet.storage.model_directory import ModelDirectory


class MMDetectionModel:
    def __init__(self, directory: ModelDirectory, device: str | None = None) -> None:
        self.directory, self.device = directory, device

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.directory.path)

    @property
    def test_pipeline(self) -> list[dict[str, Any]]:
        """The config's transforms, such as resizing, between standard loading and packing."""
        transforms = [
            transform
            for transform in get_dataset_config(self.config, "test")["pipeline"]
            if not transform["type"].rpartition(".")[2].startswith(("Load", "Pack"))
        ]
        validate_config_is_data(transforms, self.directory.path / CONFIG_FILE)
        return [{"type": "LoadImageFromFile"}, *transforms, {"type": "PackDetInputs"}]

    def read_weights(self) -> dict[str, Tensor]:
        return read_checkpoint(self.directory.path / WEIGHTS_FILE)["state_dict"]

    def build_detector(self, speedups: Switches = None, *, with_method: bool = False) -> Any:
        """Build the trained detector in evaluation mode, on `device`, or on a GPU if there is one.

        Args:
            speedups: replaces the config's `speedups`.
            with_method: also build the synthesizer and its loss, which inference does not use.
        """
        path = self.directory.path
        detector = build_for_inference(
            self.config["model"],
            path / CONFIG_FILE,
            speedups=self.config.get("speedups") if speedups is None else speedups,
            cuda_branches=self.config.get("cuda_branches"),
            with_method=with_method,
            device=self.device,
        )
        weights = self.read_weights()
        check_weights(detector, weights, path / WEIGHTS_FILE)
        detector.load_state_dict(weights, strict=False)
        return detector.eval()
