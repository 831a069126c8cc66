_base_ = [
    "../detectors/regnetx.py",
    "../datasets/voc.py",
    "../schedules/sgd-18k.py",
    "../runtime.py",
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes)), start_iter=12_000))
optim_wrapper = dict(optimizer=dict(weight_decay=5e-5))
