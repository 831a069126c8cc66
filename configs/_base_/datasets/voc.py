# VOC 2007 + 2012, with COCO and Open Images as outliers. The order of classes is the authors'.
_base_ = ["loaders.py"]

# fmt: off
classes = (
    "person", "bird", "cat", "cow", "dog", "horse", "sheep", "airplane", "bicycle", "boat", "bus",
    "car", "motorcycle", "train", "bottle", "chair", "dining table", "potted plant", "couch", "tv",
)
# fmt: on
train_dataloader = dict(
    dataset=dict(
        sources=["VOCdevkit/VOC2007:trainval", "VOCdevkit/VOC2012:trainval"],
        classes=classes,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(
                type="RandomChoiceResize",
                scales=[(1333, short_side) for short_side in range(480, 801, 32)],
                keep_ratio=True,
                backend="pillow",
            ),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    )
)
val_dataloader = dict(dataset=dict(inliers="VOCdevkit/VOC2007:test", classes=classes))
test_dataloader = dict(
    dataset=dict(val_dataloader["dataset"], outliers=["coco", "openimages:verified"])
)
