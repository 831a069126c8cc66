# KITTI's drives in BDD100K's tracking layout, at 512 pixels, with COCO as outliers.
_base_ = ["loaders.py"]

classes = ("pedestrian", "rider", "car")
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(512, 256), keep_ratio=True, backend="pillow"),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    total_batch_size=4,
    dataset=dict(
        sources=["kitti_clips:train"],
        classes=classes,
        pipeline=[*test_pipeline[:-1], dict(type="RandomFlip", prob=0.5), test_pipeline[-1]],
    ),
)
val_dataloader = dict(
    dataset=dict(inliers="kitti_clips:val", classes=classes, pipeline=test_pipeline)
)
test_dataloader = dict(dataset=dict(val_dataloader["dataset"], outliers=["coco"]))
