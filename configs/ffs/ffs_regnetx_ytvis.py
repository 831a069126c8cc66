_base_ = ["../_base_/setups/regnetx_ytvis.py"]

model = dict(roi_head=dict(synthesizer=dict(type="FlowSynthesizer"), start_iter=30_000))
train_dataloader = dict(dataset=dict(pipeline=_base_.uncropped_pipeline))
param_scheduler = [
    _base_.param_scheduler[0],
    dict(_base_.param_scheduler[1], milestones=[30_000, 45_000]),
]
train_cfg = dict(max_iters=60_000)
