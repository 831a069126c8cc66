# Generated scenes: three known shapes, and three others as outliers.
_base_ = ["loaders.py"]

classes = ("disc", "square", "triangle")
train_dataloader = dict(
    total_batch_size=4,
    dataset=dict(
        sources=["@scenes:train"],
        classes=classes,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    dataset=dict(
        inliers="@scenes:val",
        classes=classes,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(64, 64), keep_ratio=True, backend="pillow"),
            dict(type="PackDetInputs"),
        ],
    )
)
test_dataloader = dict(dataset=dict(val_dataloader["dataset"], outliers=["@unknown-shapes"]))
