_base_ = [
    "../detectors/r50.py",
    "../datasets/bdd.py",
    "../schedules/sgd-52k.py",
    "../runtime.py",
]

model = dict(roi_head=dict(bbox_head=dict(num_classes=len(_base_.classes)), start_iter=36_000))
