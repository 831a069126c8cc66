# The `demo` detector: two narrow ResNet stages, from random weights.
_base_ = ["r50.py"]

model = dict(
    data_preprocessor=dict(mean=[80.0] * 3, std=[64.0] * 3),
    backbone=dict(
        depth=18,
        style="pytorch",
        stem_channels=16,
        base_channels=16,
        num_stages=2,
        strides=(1, 2),
        dilations=(1, 1),
        out_indices=(1,),
        frozen_stages=-1,
        init_cfg=None,
    ),
    neck=dict(in_channels=[32], out_channels=32, num_outs=1),
    rpn_head=dict(
        in_channels=32,
        feat_channels=32,
        anchor_generator=dict(scales=[2.25, 3.25], ratios=[1.0], strides=[8]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32, featmap_strides=[8]),
        bbox_head=dict(in_channels=32, fc_out_channels=64),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=32)),
        rpn_proposal=dict(nms_pre=64, max_per_img=32),
        rcnn=dict(sampler=dict(num=24)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=64, max_per_img=16)),
)
