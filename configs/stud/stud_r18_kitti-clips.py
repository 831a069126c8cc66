_base_ = ["../_base_/setups/r18_kitti-clips.py"]

custom_imports = dict(imports=["ffs_baselines.plugin"])
model = dict(
    type="RegularisedFasterRCNN", regulariser=dict(type="STUD", weight=0.05, distance_scale=1 / 16)
)
# A sample is a clip of four frames.
train_dataloader = dict(
    total_batch_size=1, dataset=dict(type="ClipSet"), collate_fn=dict(type="collate_clips")
)
