# The learning rates are those of the `mini` Faster R-CNN, whose schedule is equally short.
_base_ = ["adamw-dino.py"]

optim_wrapper = dict(
    optimizer=dict(lr=6e-4), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1 / 3)))
)
