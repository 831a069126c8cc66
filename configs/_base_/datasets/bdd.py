# BDD100K tracking, with nuImages as outliers.
_base_ = ["frames.py"]

classes = ("pedestrian", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle")
train_dataloader = dict(dataset=dict(sources=["bdd100k:track_train"], classes=classes))
val_dataloader = dict(dataset=dict(inliers="bdd100k:track_val", classes=classes))
test_dataloader = dict(dataset=dict(val_dataloader["dataset"], outliers=["nuimages"]))
