optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=6e-4, weight_decay=0.05))
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.02, end=50),
    dict(type="CosineAnnealingLR", by_epoch=False),
]
# Validation runs once, at the end.
train_cfg = dict(type="IterBasedTrainLoop", max_iters=1600, val_interval=10**9)
