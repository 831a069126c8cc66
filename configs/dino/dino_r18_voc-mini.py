_base_ = [
    "../_base_/detectors/dino-r18.py",
    "../_base_/datasets/voc-mini.py",
    "../_base_/schedules/adamw-dino-mini.py",
    "../_base_/runtime.py",
]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(bbox_head=dict(num_classes=len(_base_.classes)))
train_cfg = dict(max_iters=1600)
default_hooks = dict(checkpoint=dict(interval=200))
