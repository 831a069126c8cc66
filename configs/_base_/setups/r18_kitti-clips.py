_base_ = [
    "../detectors/r18.py",
    "../datasets/kitti-clips.py",
    "../schedules/adamw-cosine.py",
    "../runtime.py",
]

model = dict(
    backbone=dict(frozen_stages=2),
    roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes)), start_iter=400),
)
train_cfg = dict(max_iters=600)
# The learning rate stays at its peak until the regularizer starts.
param_scheduler = [
    _base_.param_scheduler[0],
    dict(type="LinearLR", by_epoch=False, start_factor=1, end_factor=0, begin=400, end=600),
]
# As in r18_voc-mini.py.
rates = dict(backbone=dict(lr_mult=1 / 3), phi=dict(lr_mult=100, decay_mult=0))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=rates))
default_hooks = dict(checkpoint=dict(interval=100))
