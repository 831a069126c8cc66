# The learning rate is 0.02 whatever the batch size, and gradients are not clipped.
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=0.02, momentum=0.9, weight_decay=1e-4)
)
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.001, end=100),
    dict(type="MultiStepLR", by_epoch=False, milestones=[12_000, 16_000]),
]
# Validation runs once, at the end.
train_cfg = dict(type="IterBasedTrainLoop", max_iters=18_000, val_interval=10**9)
# The paper trained in float32.
speedups = dict(mixed_precision=False)
