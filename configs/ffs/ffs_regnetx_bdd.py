_base_ = ["../_base_/setups/regnetx_bdd.py"]

model = dict(roi_head=dict(synthesizer=dict(type="FlowSynthesizer"), images_per_draw=1))
train_dataloader = dict(total_batch_size=4, dataset=dict(pipeline=_base_.uncropped_pipeline))
param_scheduler = [dict(_base_.param_scheduler[0], end=5000), _base_.param_scheduler[1]]
optim_wrapper = dict(optimizer=dict(weight_decay=1e-4))
