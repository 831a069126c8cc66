_base_ = [
    "../detectors/tiny.py",
    "../datasets/scenes.py",
    "../schedules/adamw-cosine.py",
    "../runtime.py",
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes)), start_iter=200))
optim_wrapper = dict(optimizer=dict(lr=3e-3))
train_cfg = dict(max_iters=300)
default_hooks = dict(checkpoint=dict(interval=100))
