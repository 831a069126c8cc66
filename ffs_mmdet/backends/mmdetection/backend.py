"""`DetectorBackend` for the model directories of MMDetection."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate

from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.backends.mmdetection.safe_features import SAFEFeatureExtractor
from ffs_mmdet.engine.data_pipeline import compose_pipeline
from ffs_mmdet.engine.prediction import convert_sample, get_classifier_layer, predict_batch
from ffs_mmdet.engine.workers import get_worker_count, uses_cuda_branches
from ffs_mmdet.layers.linear import extract_affine_map
from ffs_mmdet.storage.model_directory import ModelDirectory
from ffs_mmdet.structures.backend import FlowState
from ffs_mmdet.structures.boxes import BoxPredictions
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.utils.device import resolve_device
from ffs_mmdet.utils.threads import map_in_threads

_FLOW_PREFIX = "roi_head.synthesizer.flow."


class MMDetectionBackend:
    def __init__(self, directory: ModelDirectory, device: str | None = None) -> None:
        self.classes = directory.classes
        self._device = resolve_device(device)
        self._model = MMDetectionModel(directory, self._device)
        self._detector: Any = self._model.build_detector()
        self._pipeline = compose_pipeline(self._model.test_pipeline)
        cuda_branches = uses_cuda_branches({**self._model.config, "device": self._device})
        self._thread_count = get_worker_count(cuda_branches)
        if hasattr(self._detector, "roi_head"):
            self.columns = frozenset({"logits", "features", "rpn_score"})
        else:
            self.columns = frozenset(self._detector.bbox_head.columns)

    @torch.no_grad()
    def predict_boxes(self, images: Sequence[np.ndarray]) -> list[BoxPredictions]:
        if len(images) == 0:
            return []
        inputs = list(map_in_threads(self._prepare_image, images, self._thread_count))
        samples = predict_batch(self._detector, pseudo_collate(inputs))
        return [convert_sample(dict(sample.items())) for sample in samples]

    def get_classifier(self) -> tuple[np.ndarray, np.ndarray]:
        layer, class_count = get_classifier_layer(self._detector), len(self.classes)
        weight, bias = extract_affine_map(layer, next(layer.parameters()).shape[1])
        return weight[:class_count], bias[:class_count]

    def get_flow(self) -> FlowState | None:
        weights = {
            name.removeprefix(_FLOW_PREFIX): value.numpy()
            for name, value in self._model.read_weights().items()
            if name.startswith(_FLOW_PREFIX)
        }
        if not weights:
            return None
        synthesizer = self._model.config["model"]["roi_head"]["synthesizer"]
        return FlowState(synthesizer.get("flow") or {}, weights)

    def extract_shortcuts(
        self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]
    ) -> np.ndarray:
        return self._safe_extractor.extract(images, boxes)

    def extract_attacked_shortcuts(
        self, images: Sequence[ImageRecord], boxes: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._safe_extractor.extract_clean_and_attacked(images, boxes)

    @cached_property
    def _safe_extractor(self) -> SAFEFeatureExtractor:
        return SAFEFeatureExtractor(self._model)

    def _prepare_image(self, pixels: np.ndarray) -> dict[str, Any]:
        sample = self._pipeline({"rgb": pixels})
        if self._device != "cpu":
            sample["inputs"] = sample["inputs"].pin_memory()
        return sample
