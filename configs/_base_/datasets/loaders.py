# `total_batch_size` is divided among the GPUs, so their number does not change the training.
train_dataloader = dict(
    total_batch_size=16,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(type="TrainingSet"),
)
val_dataloader = dict(
    batch_size=32,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="EvaluationSet",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(1333, 800), keep_ratio=True, backend="pillow"),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader
