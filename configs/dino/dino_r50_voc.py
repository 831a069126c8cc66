_base_ = [
    "../_base_/detectors/dino-r50.py",
    "../_base_/datasets/voc.py",
    "../_base_/schedules/adamw-dino.py",
    "../_base_/runtime.py",
]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(bbox_head=dict(num_classes=len(_base_.classes)))
train_cfg = dict(max_iters=18_000)
