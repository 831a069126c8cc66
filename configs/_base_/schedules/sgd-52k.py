_base_ = ["sgd-18k.py"]

param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.001, end=1000),
    dict(type="MultiStepLR", by_epoch=False, milestones=[36_000, 48_000]),
]
train_cfg = dict(max_iters=52_500)
