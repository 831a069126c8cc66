_base_ = [
    "../detectors/r18.py",
    "../datasets/voc-mini.py",
    "../schedules/adamw-cosine.py",
    "../runtime.py",
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes)), start_iter=1100))
# At AdamW's learning rate, Phi would keep its initial weights. This is about the paper's SGD rate.
rates = dict(backbone=dict(lr_mult=1 / 3), phi=dict(lr_mult=100, decay_mult=0))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=rates))
default_hooks = dict(checkpoint=dict(interval=200))
