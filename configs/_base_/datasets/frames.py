# Video frames as independent images.
_base_ = ["loaders.py"]

uncropped_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(1333, 800), keep_ratio=True, backend="pillow"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
# STUD and its baselines crop first; FFS does not.
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            uncropped_pipeline[0],
            dict(
                type="RandomCrop",
                crop_type="relative_range",
                crop_size=(0.9, 0.9),
                allow_negative_crop=True,
            ),
            *uncropped_pipeline[1:],
        ]
    )
)
