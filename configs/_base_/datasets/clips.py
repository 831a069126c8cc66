# Generated clips, in which the known shapes move.
_base_ = ["scenes.py"]

train_dataloader = dict(dataset=dict(sources=["@clips:train"]))
val_dataloader = dict(dataset=dict(inliers="@clips:val"))
test_dataloader = val_dataloader
