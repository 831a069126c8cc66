"""The detector that wires the frozen backbone to its heads."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.models.detectors import BaseDetector, TwoStageDetector
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_flip
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from ffs_mmdet.models.dinov2.neck import FeatureMaps


@MODELS.register_module()
class FrozenEncoderRCNN(TwoStageDetector):
    """A two-stage detector whose modules get their input widths from the encoder's files.

    Args:
        flip_probability: of mirroring a training batch's tokens. A flip in the data pipeline would
            double the encoder's work and the feature cache.
        downscale_probability: of halving a training batch's images, so that objects smaller than
            the known ones get proposals. That adds a quarter to the encoder's work and the cache.
    """

    def __init__(
        self,
        *,
        backbone: Any,
        neck: Any,
        rpn_head: Any,
        roi_head: Any,
        train_cfg: Any,
        test_cfg: Any,
        flip_probability: float = 0.5,
        downscale_probability: float = 0.3,
        **arguments: Any,
    ) -> None:
        BaseDetector.__init__(self, **arguments)
        self.train_cfg, self.test_cfg = train_cfg, test_cfg
        self.flip_probability, self.downscale_probability = flip_probability, downscale_probability
        self.backbone = MODELS.build(backbone)
        patch = {"patch_size": self.backbone.patch_size}
        token = {"token_dim": self.backbone.token_dim}
        self.neck = MODELS.build(
            {**neck, **patch, **token, "in_channels": self.backbone.out_channels}
        )
        widths = {"channels": self.neck.channels, "fine_channels": self.neck.fine_channels}
        # MMDetection's inferencers remove `train_cfg`.
        training = train_cfg or {}
        settings = {"train_cfg": training.get("rpn"), "test_cfg": test_cfg.rpn}
        self.rpn_head = MODELS.build({**rpn_head, **patch, **widths, **settings})
        roi_head = copy.deepcopy(roi_head)
        roi_head.bbox_roi_extractor.update(patch)
        roi_head.bbox_head.update(widths | token)
        roi_head.update(train_cfg=training.get("rcnn"), test_cfg=test_cfg.rcnn)
        self.roi_head = MODELS.build(roi_head)

    @property
    def encoder_directory(self) -> Path:
        return self.backbone.directory

    def extract_feat(self, batch_inputs: Tensor) -> FeatureMaps:
        return self.neck(*self._encode(batch_inputs, None))

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        images, samples = batch_inputs, batch_data_samples
        if torch.rand(()) < self.downscale_probability:
            # Unlike interpolation, this reads no pixel of the batch's padding into an image.
            images, samples = functional.avg_pool2d(images, 2), list(map(_halve_objects, samples))
        tokens, images = self._encode(images, [sample.img_shape for sample in samples])
        if torch.rand(()) < self.flip_probability:
            tokens, images = tokens.flip(3), images.flip(3)
            samples = [_flip_objects(sample, images.shape[3]) for sample in samples]
        maps = self.neck(tokens, images)
        objects = [sample.gt_instances for sample in samples]
        losses, proposals = self.rpn_head.loss_and_predict(maps, objects)
        return losses | self.roi_head.loss(maps, proposals, samples)

    def _encode(
        self, images: Tensor, shapes: Sequence[Sequence[int]] | None
    ) -> tuple[Tensor, Tensor]:
        """Return the tokens, and `images` padded to cover the same area."""
        padded = self.backbone.pad_images(images).contiguous(memory_format=torch.channels_last)
        return self.backbone(images, shapes), padded


def _flip_objects(sample: DetDataSample, width: int) -> DetDataSample:
    objects = sample.gt_instances
    boxes = bbox_flip(objects.bboxes, (0, width))
    return sample.new(gt_instances=InstanceData(bboxes=boxes, labels=objects.labels))


def _halve_objects(sample: DetDataSample) -> DetDataSample:
    objects = sample.gt_instances
    return sample.new(
        metainfo={"img_shape": tuple(max(1, side // 2) for side in sample.img_shape)},
        gt_instances=InstanceData(bboxes=objects.bboxes / 2, labels=objects.labels),
    )
