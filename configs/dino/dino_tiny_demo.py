_base_ = [
    "../_base_/detectors/dino-tiny.py",
    "../_base_/datasets/scenes.py",
    "../_base_/schedules/adamw-dino.py",
    "../_base_/runtime.py",
]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(bbox_head=dict(num_classes=len(_base_.classes)))
train_dataloader = dict(total_batch_size=8)
optim_wrapper = dict(optimizer=dict(lr=2e-3), paramwise_cfg=None)
train_cfg = dict(max_iters=900)
default_hooks = dict(checkpoint=dict(interval=100))
