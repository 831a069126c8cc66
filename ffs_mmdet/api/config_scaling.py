"""A packaged config, scaled to a user's data."""

import math
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ffs_mmdet.scores import SCORES
from ffs_mmdet.structures.datasets import ImageRecord

if TYPE_CHECKING:
    from mmengine.config import Config, ConfigDict


class InputSizes(NamedTuple):
    default: int  # of the image's long side, in pixels
    maximum: int
    median_object: int  # images are enlarged until the median object has this size
    divisor: int = 32


class DetectorSetup(NamedTuple):
    name: str
    image_count: int  # a dataset of this size gets the packaged schedule
    min_iterations: int
    input_sizes: InputSizes | None = None  # None keeps the packaged resizing
    default_score: str = "verifier"


DETECTORS = {
    "tiny": DetectorSetup("tiny_demo", 512, 200, InputSizes(64, 256, 20)),
    "r18": DetectorSetup("r18_voc-mini", 1600, 300, InputSizes(320, 800, 48)),
    "dinov2": DetectorSetup(
        "dinov2_voc-mini", 2500, 600, InputSizes(392, 784, 56, 14), "verifier_energy"
    ),
    "r50": DetectorSetup("r50_voc", 16_551, 1000),
}
# The paper's 16 images per step are for four GPUs.
_SINGLE_GPU_BATCH_SIZE = 4
_MIN_CHECKPOINT_COUNT = 10
MIN_IMAGE_SIZE = 32


def choose_detector(method: str, score: str | None, device: str) -> str:
    """Return "dinov2", unless the method or the score exists only for a ResNet."""
    from ffs_mmdet.engine.packaged_configs import list_packaged_methods, normalize_method_name

    resnet = "r18" if device == "cpu" else "r50"
    resnet_methods = set(list_packaged_methods(DETECTORS["r18"].name))
    resnet_methods -= set(list_packaged_methods(DETECTORS["dinov2"].name))
    needs_shortcuts = score is not None and "shortcuts" in SCORES[score].needs
    needs_resnet = needs_shortcuts or normalize_method_name(method) in resnet_methods
    return resnet if needs_resnet else "dinov2"


def scale_config(
    method: str,
    detector: str,
    classes: Sequence[str],
    images: Sequence[ImageRecord],
    iterations: int | None,
    *,
    batch_size: int | None = None,
    image_size: int | None = None,
) -> Config:
    """By default, the schedule grows with the square root of the number of images.

    The learning rate is proportional to `batch_size`, and the default schedule inversely so.
    """
    from ffs_mmdet.engine.packaged_configs import load_method_config

    setup = DETECTORS[detector]
    config = load_method_config(method, setup.name)
    scaled_iterations = config.train_cfg.max_iters * math.sqrt(len(images) / setup.image_count)
    if setup.input_sizes:
        image_size = image_size or _choose_input_size(setup.input_sizes, images)
    else:
        batch_size = batch_size or _SINGLE_GPU_BATCH_SIZE
        config.speedups = {}
    if image_size:
        _set_input_size(config, image_size)
    if batch_size:
        batch_fraction = batch_size / config.train_dataloader.total_batch_size
        config.train_dataloader.total_batch_size = batch_size
        config.optim_wrapper.optimizer.lr *= batch_fraction
        scaled_iterations /= batch_fraction
    _set_iterations(
        config, iterations or max(setup.min_iterations, int(round(scaled_iterations, -1)))
    )
    _raise_box_limits(config, max(len(image.annotations) for image in images))
    config.model.get("roi_head", config.model).bbox_head.num_classes = len(classes)
    config.classes = tuple(classes)
    for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
        loader.dataset.classes = config.classes
    return config


def _set_iterations(config: Config, iterations: int) -> None:
    packaged_iterations, config.train_cfg.max_iters = config.train_cfg.max_iters, iterations
    head = config.model.get("roi_head", config.model)
    if "start_iter" in head:
        head.start_iter = head.start_iter * iterations // packaged_iterations
    for scheduler in config.param_scheduler:
        if "milestones" in scheduler:
            scheduler.milestones = [
                milestone * iterations // packaged_iterations for milestone in scheduler.milestones
            ]
    hook = config.default_hooks.checkpoint
    hook.interval = min(hook.interval, math.ceil(iterations / _MIN_CHECKPOINT_COUNT))


def _raise_box_limits(config: Config, max_objects: int) -> None:
    """Let the detector report every object of the densest training image, with a margin."""

    def raise_limit(settings: ConfigDict, key: str, boxes_per_object: int) -> None:
        settings[key] = max(settings[key], boxes_per_object * max_objects)

    model = config.model
    if "roi_head" not in model:
        raise_limit(model, "num_queries", 2)
        raise_limit(model.test_cfg, "max_per_img", 2)
        return
    raise_limit(model.test_cfg.rcnn, "max_per_img", 2)
    for proposals in filter(None, (model.test_cfg.rpn, model.train_cfg.get("rpn_proposal"))):
        raise_limit(proposals, "max_per_img", 3)
        raise_limit(proposals, "nms_pre", 6)


def _choose_input_size(sizes: InputSizes, images: Sequence[ImageRecord]) -> int:
    """Return the default size; less for small images, and more for small objects."""
    long_sides = [(max(image.size), image) for image in images if image.size]
    native_size = statistics.median(long_side for long_side, _ in long_sides)
    relative_object_size = statistics.median(
        math.sqrt((right - left) * (bottom - top)) / long_side
        for long_side, image in long_sides
        for left, top, right, bottom in (annotation.box for annotation in image.annotations)
    )
    lower_bound = min(sizes.default, native_size)
    upper_bound = max(sizes.default, min(native_size, sizes.maximum))
    size = min(max(sizes.median_object / relative_object_size, lower_bound), upper_bound)
    return sizes.divisor * math.ceil(size / sizes.divisor)


def _set_input_size(config: Config, size: int) -> None:
    resize = dict(type="Resize", scale=(size, size), keep_ratio=True, backend="pillow")
    for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
        steps = loader.dataset.pipeline
        load, *others = [step for step in steps if not step["type"].endswith("Resize")]
        loader.dataset.pipeline = [load, resize, *others]
    config.pop("test_pipeline", None)
