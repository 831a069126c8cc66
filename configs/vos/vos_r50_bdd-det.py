# The VOS paper's BDD100K experiment, which is in none of the FFS paper's tables.
_base_ = [
    "../_base_/detectors/r50.py",
    "../_base_/datasets/bdd-det.py",
    "../_base_/schedules/sgd-18k.py",
    "../_base_/runtime.py",
]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(
    roi_head=dict(
        bbox_head=dict(num_classes=len(_base_.classes)),
        start_iter=60_000,
        synthesizer=dict(type="GaussianSynthesizer", queue_length=300),
    )
)
param_scheduler = [
    _base_.param_scheduler[0],
    dict(type="MultiStepLR", by_epoch=False, milestones=[60_000, 80_000]),
]
train_cfg = dict(max_iters=90_000)
