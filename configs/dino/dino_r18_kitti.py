_base_ = [
    "../_base_/detectors/dino-r18.py",
    "../_base_/datasets/kitti-mini.py",
    "../_base_/schedules/adamw-dino.py",
    "../_base_/runtime.py",
]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(bbox_head=dict(num_classes=len(_base_.classes)))
optim_wrapper = dict(
    optimizer=dict(lr=6e-4), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1 / 3)))
)
train_cfg = dict(max_iters=600)
default_hooks = dict(checkpoint=dict(interval=200))
