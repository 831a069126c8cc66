# KITTI's labeled images, of which a fifth is the validation set, with COCO as far outliers.
_base_ = ["loaders.py"]

classes = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
test_pipeline = _base_.val_dataloader.dataset.pipeline
train_dataloader = dict(
    dataset=dict(
        sources=["kitti:@train"],
        classes=classes,
        pipeline=[*test_pipeline[:-1], dict(type="RandomFlip", prob=0.5), test_pipeline[-1]],
    )
)
val_dataloader = dict(dataset=dict(inliers="kitti:@val", classes=classes))
test_dataloader = dict(dataset=dict(val_dataloader["dataset"], outliers=["coco"]))
