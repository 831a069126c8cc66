_base_ = ["../dino/dino_r50_voc.py"]

half_as_wide = dict(layer_cfg=dict(ffn_cfg=dict(feedforward_channels=1024)))
model = dict(bbox_head=dict(type="TandemHead"), encoder=half_as_wide, decoder=half_as_wide)
val_evaluator = dict(score="disagreement")
test_evaluator = val_evaluator
