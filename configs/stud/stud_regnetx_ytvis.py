_base_ = ["../_base_/setups/regnetx_ytvis.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(
    type="RegularisedFasterRCNN", regulariser=dict(type="STUD", weight=0.02, distance_scale=1.0)
)
# A sample is a clip of four frames.
train_dataloader = dict(
    total_batch_size=4, dataset=dict(type="ClipSet"), collate_fn=dict(type="collate_clips")
)
param_scheduler = [dict(_base_.param_scheduler[0], end=5000), _base_.param_scheduler[1]]
