_base_ = [
    "../detectors/dinov2.py",
    "../datasets/voc-mini.py",
    "../schedules/adamw-cosine.py",
    "../runtime.py",
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes)), start_iter=2400))
# One size and no flip, for one entry per image in the feature cache. The detector flips tokens.
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(392, 392), keep_ratio=True, backend="pillow"),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(total_batch_size=4, dataset=dict(pipeline=test_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
train_cfg = dict(max_iters=3600)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    paramwise_cfg=dict(custom_keys=dict(phi=dict(lr_mult=60, decay_mult=0))),
)
default_hooks = dict(checkpoint=dict(interval=400))
