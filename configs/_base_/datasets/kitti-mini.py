# KITTI at 800 pixels, for a few dozen images.
_base_ = ["kitti.py"]

test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(800, 256), keep_ratio=True, backend="pillow"),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(
    total_batch_size=4,
    dataset=dict(
        pipeline=[*test_pipeline[:-1], dict(type="RandomFlip", prob=0.5), test_pipeline[-1]]
    ),
)
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
