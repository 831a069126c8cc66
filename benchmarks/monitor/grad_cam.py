"""Grad-CAM (Selvaraju et al., ICCV 2017) of the plain and the DBEA model."""

from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from torch import Tensor

from benchmarks.figures.canvas import (
    create_figure,
    draw_placeholder,
    list_first_seed_results,
    save_figure,
)
from benchmarks.profile import MONITOR, Profile
from benchmarks.runs.evaluation_sets import read_planned_sets
from benchmarks.runs.result import NOT_RUN, RunResult
from ffs_mmdet.backends.mmdetection.model import MMDetectionModel
from ffs_mmdet.engine.data_pipeline import compose_pipeline
from ffs_mmdet.inference.batching import decode_images
from ffs_mmdet.visualization.boxes import show_boxes

IMAGE_COUNT, BOX_COUNT = 3, 3


def compute_class_activation(feature_maps: Tensor, target: Tensor) -> Tensor:
    """Sum (1, C, H, W) maps weighted by their mean gradients, and scale the result to [-1, 1]."""
    (gradient,) = torch.autograd.grad(target, feature_maps)
    heatmap = (gradient.mean(dim=(2, 3), keepdim=True) * feature_maps.detach()).sum(dim=1)[0]
    return heatmap / heatmap.abs().max().clamp(min=1e-12)


def _compute_heatmap(detector: Any, packed_inputs: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the best boxes' Grad-CAM at the backbone's middle stage, and those boxes."""
    batch = detector.data_preprocessor(pseudo_collate([packed_inputs]), False)
    (sample,) = samples = batch["data_samples"]
    stages = detector.backbone(batch["inputs"].requires_grad_())
    detector.bbox_head.test_cfg = {"max_per_img": BOX_COUNT}
    outputs = detector.forward_transformer(detector.neck(stages), samples)
    (detections,) = detector.bbox_head.predict(**outputs, batch_data_samples=samples)
    heatmap = compute_class_activation(stages[(len(stages) - 1) // 2], detections.scores.sum())
    padded = torch.nn.functional.interpolate(
        heatmap[None, None], batch["inputs"].shape[2:], mode="bilinear"
    )
    height, width = sample.img_shape
    return padded[0, 0, :height, :width].cpu().numpy(), detections.bboxes.detach().cpu().numpy()


def _select_comparable_results(profile: Profile) -> list[RunResult]:
    """Return the DINO results of the first setup and variant that has the most methods."""
    groups: dict[tuple[str, str], list[RunResult]] = {}
    for result in list_first_seed_results(profile, MONITOR):
        if "dino" in result.run.method and not result.error:
            groups.setdefault((result.run.setup, result.run.variant), []).append(result)
    return max(groups.values(), key=len, default=[])


def draw_grad_cam(profile: Profile) -> None:
    results = _select_comparable_results(profile)
    inliers = read_planned_sets(results[0].plan["test"]).inliers.images if results else []
    images = inliers[:IMAGE_COUNT]
    pixels = list(decode_images(images))
    height_ratio = pixels[0].shape[0] / pixels[0].shape[1] if pixels else 1
    panel_inches = (3 / height_ratio**0.6, 3 * height_ratio**0.4)
    figure, axes = create_figure(len(pixels), len(results), panel_inches)
    if not results:
        draw_placeholder(axes[0, 0], NOT_RUN)
    for column, result in zip(axes.T, results, strict=False):
        model = MMDetectionModel(result.model)
        detector = model.build_detector(speedups=False)
        pipeline = compose_pipeline(model.test_pipeline)
        column[0].set_title(result.run.label)
        for axis, rgb in zip(column, pixels, strict=True):
            heatmap, boxes = _compute_heatmap(detector, pipeline({"rgb": rgb}))
            # A caption would cover a small object.
            show_boxes(axis, rgb, boxes, [""] * len(boxes), np.zeros(len(boxes), bool))
            extent = (0, rgb.shape[1], rgb.shape[0], 0)
            axis.imshow(heatmap, "bwr", vmin=-1, vmax=1, alpha=0.55, extent=extent)
    figure.supxlabel(
        f"Red raises the confidence of the {BOX_COUNT} best boxes, and blue lowers it.",
        fontsize="small",
    )
    file_names = [image.path.name for image in images]
    save_figure(profile, f"{MONITOR}_grad_cam", figure, "Grad-CAM on inlier images", file_names)
