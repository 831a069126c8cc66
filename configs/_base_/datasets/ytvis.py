# YouTube-VIS 2021, with COCO's train2017 as outliers.
_base_ = ["frames.py"]

# fmt: off
classes = (
    "airplane", "bear", "bird", "boat", "car", "cat", "cow", "deer", "dog", "duck", "earless_seal",
    "elephant", "fish", "flying_disc", "fox", "frog", "giant_panda", "giraffe", "horse", "leopard",
    "lizard", "monkey", "motorbike", "mouse", "parrot", "person", "rabbit", "shark", "skateboard",
    "snake", "snowboard", "squirrel", "surfboard", "tennis_racket", "tiger", "train", "truck",
    "turtle", "whale", "zebra",
)
# fmt: on
train_dataloader = dict(dataset=dict(sources=["youtube_vis_2021:train"], classes=classes))
val_dataloader = dict(dataset=dict(inliers="youtube_vis_2021:val", classes=classes))
test_dataloader = dict(dataset=dict(val_dataloader["dataset"], outliers=["coco:train2017"]))
