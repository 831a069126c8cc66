import numpy as np
import pytest
from mmengine.registry import DefaultScope
from PIL import Image

from ffs_mmdet.engine.data_pipeline import ImageDataset
from ffs_mmdet.scores.crops import CROP_SIZE, crop_with_pillow
from ffs_mmdet.structures.datasets import Annotation, ImageRecord

RESIZE = dict(type="Resize", scale=(64, 64), keep_ratio=True, backend="pillow")


@pytest.mark.parametrize(
    "resize",
    [
        RESIZE,
        dict(type="RandomChoiceResize", scales=[(64, 64)], keep_ratio=True),
        dict(type="RandomChoice", transforms=[[RESIZE]]),
    ],
)
@pytest.mark.parametrize(("size", "expected"), [((1000, 1), (64, 1)), ((2, 1000), (1, 64))])
def test_resizing_keeps_one_pixel_and_scales_the_boxes(resize, size, expected, tmp_path):
    Image.new("RGB", size).save(tmp_path / "a.png")
    record = ImageRecord(tmp_path / "a.png", (Annotation("bolt", (0, 0, *size)),), size)
    flip = dict(type="RandomFlip", prob=1.0)
    pipeline = [dict(type="LoadImageFromFile"), resize, flip, dict(type="PackDetInputs")]
    with DefaultScope.overwrite_default_scope("mmdet"):
        sample = ImageDataset([record], ["bolt"], pipeline)[0]
    assert sample["inputs"].shape == (3, *expected[::-1])
    (box,) = sample["data_samples"].gt_instances.bboxes.tensor.tolist()
    assert box == pytest.approx([0, 0, *expected], abs=1e-4)


@pytest.mark.parametrize("shape", [(1, 1000), (1000, 1), (1, 1)])
def test_crops_of_a_thin_image_hold_its_pixels(shape):
    height, width = shape
    boxes = np.array([[0, 0, width, height], [0, 0, 0, 0], [width, height, width, height]])
    crops = np.stack(list(crop_with_pillow(np.full((*shape, 3), 77, np.uint8), boxes)))
    assert crops.shape == (3, CROP_SIZE, CROP_SIZE, 3)
    assert (crops == 77).all()
