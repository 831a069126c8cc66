"""SAFE's features: the outputs of the backbone's shortcut convolutions, pooled under each box."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample, SampleList
from mmengine.dataset import pseudo_collate
from torch import Tensor
from torchvision.ops import roi_align

from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.data_pipeline import ImageDataset, PackedSample, compose_pipeline
from ffs_mmdet.structures.datasets import ImageRecord
from ffs_mmdet.utils.device import fork_seeded_rng
from ffs_mmdet.utils.errors import InputError

FGSM_EPSILON = 8  # on pixel values from 0 to 255


class SAFEFeatureExtractor:
    def __init__(self, model: MMDetectionModel) -> None:
        # A separate detector, so that ordinary forward passes do not trigger the hooks.
        self._detector: Any = model.build_detector().requires_grad_(False)
        self._model, self._pipeline = model, compose_pipeline(model.test_pipeline)
        self._outputs: list[Tensor] = []
        layers = [
            layer
            for name, layer in self._detector.backbone.named_modules()
            if name.endswith(".0.downsample")
        ]
        if not layers:
            raise InputError(
                f"{model.directory.path}: the score safe needs a ResNet or RegNet backbone"
            )
        for layer in layers:
            layer.register_forward_hook(lambda _layer, _args, output: self._outputs.append(output))

    def extract(self, images: Sequence[np.ndarray], boxes: Sequence[np.ndarray]) -> np.ndarray:
        features = []
        for pixels, image_boxes in zip(images, boxes, strict=True):
            inputs, (sample,) = self._preprocess(self._pipeline({"rgb": pixels}))
            features.append(self._pool_shortcuts(inputs, sample, image_boxes))
        return np.concatenate(features)

    def extract_clean_and_attacked(
        self, images: Sequence[ImageRecord], boxes: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The boxes' features before and after one FGSM step on the detection loss."""
        dataset = ImageDataset(images, self._model.directory.classes, self._model.test_pipeline)
        clean, attacked = [], []
        with fork_seeded_rng():
            for index, image_boxes in enumerate(boxes):
                inputs, samples = self._preprocess(dataset[index])
                clean.append(self._pool_shortcuts(inputs, samples[0], image_boxes))
                attacked_inputs = self._attack(inputs, samples)
                attacked.append(self._pool_shortcuts(attacked_inputs, samples[0], image_boxes))
        return np.concatenate(clean), np.concatenate(attacked)

    def _preprocess(self, packed_sample: PackedSample) -> tuple[Tensor, SampleList]:
        batch = self._detector.data_preprocessor(pseudo_collate([packed_sample]), False)
        return batch["inputs"], batch["data_samples"]

    def _attack(self, inputs: Tensor, samples: SampleList) -> Tensor:
        detector, inputs = self._detector, inputs.clone().requires_grad_()
        # DINO's loss needs denoising queries, which it makes only in training mode. The flag is
        # not propagated, so its layers stay in evaluation mode.
        detector.training = True
        loss, _ = detector.parse_losses(detector.loss(inputs, samples))
        detector.training = False
        perturbation = FGSM_EPSILON * torch.autograd.grad(loss, inputs)[0].sign()
        mean, std = detector.data_preprocessor.mean, detector.data_preprocessor.std
        return ((inputs.detach() * std + mean + perturbation).clamp(0, 255) - mean) / std

    @torch.no_grad()
    def _pool_shortcuts(
        self, inputs: Tensor, sample: DetDataSample, boxes: np.ndarray
    ) -> np.ndarray:
        self._outputs.clear()
        self._detector.backbone(inputs)
        corners = inputs.new_tensor(boxes * np.tile(sample.scale_factor, 2))
        pooled = [
            roi_align(maps.float(), [corners], 1, maps.shape[3] / inputs.shape[3], aligned=True)
            for maps in self._outputs
        ]
        return torch.cat(pooled, dim=1).flatten(1).cpu().numpy()
