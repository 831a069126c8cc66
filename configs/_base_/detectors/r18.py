# The `mini` detector: small enough to train on two CPU cores.
_base_ = ["r50.py"]

model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True
    ),
    backbone=dict(
        depth=18,
        style="pytorch",
        out_indices=(1, 2, 3),
        init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k"),
    ),
    neck=dict(in_channels=[128, 256, 512], out_channels=96, num_outs=4),
    rpn_head=dict(
        in_channels=96,
        feat_channels=96,
        anchor_generator=dict(scales=[1], base_sizes=[32, 64, 128, 224], strides=[8, 16, 32, 64]),
    ),
    roi_head=dict(
        bbox_roi_extractor=dict(
            roi_layer=dict(sampling_ratio=2), out_channels=96, featmap_strides=[8, 16, 32]
        ),
        bbox_head=dict(in_channels=96, fc_out_channels=512),
    ),
    train_cfg=dict(
        rpn=dict(sampler=dict(num=128)),
        rpn_proposal=dict(nms_pre=300, max_per_img=200),
        rcnn=dict(sampler=dict(num=64)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=300, max_per_img=150)),
)
