# BDD100K detection, as in the VOS paper: VOC's augmentation and outlier sets.
_base_ = ["voc.py"]

# fmt: off
classes = (
    "pedestrian", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle",
    "traffic light", "traffic sign",
)
# fmt: on
train_dataloader = dict(dataset=dict(sources=["bdd100k:det_train"], classes=classes))
val_dataloader = dict(dataset=dict(inliers="bdd100k:det_val", classes=classes))
test_dataloader = val_dataloader
