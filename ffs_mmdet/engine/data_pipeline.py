"""Adapters from dataset records to MMDetection's data loaders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import cv2
import mmcv
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs, Resize
from mmdet.registry import DATASETS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import HorizontalBoxes
from mmengine.dataset import Compose
from torch import Tensor
from torch.utils.data import Dataset as TorchDataset

from ffs_mmdet.datasets import splits
from ffs_mmdet.datasets.fingerprint import compute_fingerprint
from ffs_mmdet.datasets.image_io import read_rgb, read_size
from ffs_mmdet.datasets.near_duplicates import exclude_near_duplicates
from ffs_mmdet.storage.model_directory import read_model
from ffs_mmdet.structures.datasets import Dataset, EvaluationSets, ImageRecord, ImageSize
from ffs_mmdet.utils.errors import InputError

type PipelineConfig = Sequence[Mapping[str, object]]


class PackedSample(TypedDict):
    """The output of `PackDetInputs`."""

    inputs: Tensor
    data_samples: DetDataSample


class ImageInfo(TypedDict):
    width: int
    height: int
    img_path: Path


class _LoadImage(BaseTransform):
    """`LoadImageFromFile` through Pillow, which is also Detectron2's decoder."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        rgb = results.pop("rgb", None)
        if rgb is None:
            rgb = read_rgb(results["img_path"], results["labeled_size"])
        shape = rgb.shape[:2]
        bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        return {**results, "img": bgr, "img_shape": shape, "ori_shape": shape}


class _NonzeroResize(Resize):
    """Keeps each side at 1 pixel or more, where the stock transform rounds a thin image's to 0."""

    def _resize_img(self, results: dict[str, Any]) -> None:
        height, width = results["img"].shape[:2]
        size = mmcv.rescale_size((width, height), results["scale"]) if self.keep_ratio else None
        if size is None or min(size) > 0:
            super()._resize_img(results)
            return
        size = max(1, size[0]), max(1, size[1])
        image, *scale_factor = mmcv.imresize(
            results["img"], size, True, self.interpolation, backend=self.backend
        )
        results.update(
            img=image, img_shape=image.shape[:2], scale_factor=tuple(scale_factor), keep_ratio=True
        )


class _PackInputs(PackDetInputs):
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        # A flipped axis of length 1 counts as contiguous, but torch rejects its negative stride.
        if 1 in results["img"].shape[:2]:
            results["img"] = results["img"].copy()
        return super().transform(results)


def compose_pipeline(pipeline: PipelineConfig) -> Compose:
    """Configs keep the stock loading step, which MMDetection's inferencers look for."""
    return Compose([_replace_transform(step) for step in pipeline])


def _replace_transform(step: Any) -> Any:
    """Substitute our transforms in a transform's config, or in a list of them."""
    if isinstance(step, list | tuple):
        return [_replace_transform(nested_step) for nested_step in step]
    if not isinstance(step, Mapping):
        return step
    match step["type"]:
        case "LoadImageFromFile":
            return _LoadImage()
        case "PackDetInputs":
            return {**step, "type": _PackInputs}
        case "Resize":
            return {**step, "type": _NonzeroResize}
        case "RandomResize" | "RandomChoiceResize" if step.get("resize_type", "Resize") == "Resize":
            return {**step, "resize_type": _NonzeroResize}
        case _ if step.get("transforms"):
            return {**step, "transforms": _replace_transform(step["transforms"])}
    return step


class ImageDataset(TorchDataset):
    """Images through a pipeline, with their objects of the given classes."""

    def __init__(
        self, images: Sequence[ImageRecord], classes: Sequence[str], pipeline: PipelineConfig
    ) -> None:
        self.images = images
        self.pipeline = compose_pipeline(pipeline)
        self.metainfo: dict[str, Any] = {"classes": tuple(classes)}
        self._labels = {name: label for label, name in enumerate(classes)}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> PackedSample:
        image = self.images[index]
        annotations = [
            annotation for annotation in image.annotations if annotation.name in self._labels
        ]
        boxes = np.array([annotation.box for annotation in annotations], np.float32).reshape(-1, 4)
        labels = [self._labels[annotation.name] for annotation in annotations]
        return self.pipeline(
            {
                "img_id": index,
                "img_path": str(image.path),
                "labeled_size": image.size,
                "gt_bboxes": HorizontalBoxes(boxes),
                "gt_bboxes_labels": np.array(labels, np.int64),
                "gt_ignore_flags": np.array([annotation.crowd for annotation in annotations], bool),
            }
        )


@DATASETS.register_module()
class TrainingSet(ImageDataset):
    """The labeled images of one or more datasets.

    Args:
        sources: `PATH[:SPLIT]` each, below the data root.
        classes: the model's classes, in the order of its logits.
    """

    def __init__(
        self, *, sources: Sequence[str], classes: Sequence[str], pipeline: PipelineConfig
    ) -> None:
        dataset = splits.read_training_set(
            [sources] if isinstance(sources, str) else sources, classes
        )
        super().__init__(dataset.images, classes, pipeline)
        self.metainfo["fingerprint"] = compute_fingerprint(dataset)
        if dataset.category_ids.keys() >= set(classes):
            self.metainfo["category_ids"] = [dataset.category_ids[name] for name in classes]
        self._sizes: dict[Path | int, ImageSize] = {}

    def get_data_info(self, index: int) -> ImageInfo:
        """MMDetection's dataset interface, for `AspectRatioBatchSampler` and image hashing."""
        image = self.images[index]
        # A video's frames have the same size, so only one header is read per video.
        key = image.path.parent if image.video else index
        if image.size is None and key not in self._sizes:
            self._sizes[key] = read_size(image.path)
        width, height = image.size or self._sizes[key]
        return {"width": width, "height": height, "img_path": image.path}


@DATASETS.register_module()
class EvaluationSet(ImageDataset):
    """The inlier images, then those of each outlier set, for `OutlierMetric`.

    Args:
        unseen_by: a model directory, whose training images are excluded from the inliers.
    """

    def __init__(
        self,
        *,
        inliers: str,
        classes: Sequence[str],
        pipeline: PipelineConfig,
        outliers: Sequence[str] = (),
        unseen_by: str | None = None,
        lazy_init: bool = False,
    ) -> None:
        datasets: Iterable[Dataset] = (
            [] if lazy_init else splits.read_evaluation_sets(inliers, outliers, classes)
        )
        if unseen_by and isinstance(datasets, EvaluationSets):
            references = read_model(unseen_by).read_training_signatures()
            if not (images := exclude_near_duplicates(datasets.inliers.images, references)):
                raise InputError(f"{inliers}: {unseen_by} was trained on all its images")
            datasets = replace(datasets, inliers=replace(datasets.inliers, images=images))
        super().__init__(
            [image for dataset in datasets for image in dataset.images], classes, pipeline
        )
        self.metainfo["sets"] = datasets
