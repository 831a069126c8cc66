# VOC 2007 at 320 pixels: its train split, with its val split as inliers.
_base_ = ["voc.py"]

test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(320, 320), keep_ratio=True, backend="pillow"),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    total_batch_size=8,
    dataset=dict(
        sources=["VOCdevkit/VOC2007:train"],
        pipeline=[*test_pipeline[:-1], dict(type="RandomFlip", prob=0.5), test_pipeline[-1]],
    ),
)
val_dataloader = dict(dataset=dict(inliers="VOCdevkit/VOC2007:val", pipeline=test_pipeline))
# Unlike voc.py, this accepts Open Images without its image-level labels.
test_dataloader = dict(dataset=dict(val_dataloader["dataset"], outliers=["coco", "openimages"]))
