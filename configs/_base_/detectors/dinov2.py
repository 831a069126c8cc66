# Small heads on a frozen DINOv2, which was pretrained on far more than any dataset here.
model = dict(
    type="FrozenEncoderRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=14,
    ),
    backbone=dict(type="FrozenDINOv2", cache_gib=16),
    neck=dict(type="TokenNeck", channels=96, fine_channels=32),
    rpn_head=dict(type="QualityProposalHead"),
    roi_head=dict(
        type="QualityRoIHead",
        bbox_roi_extractor=dict(type="AreaRoIExtractor"),
        bbox_head=dict(type="QualityBoxHead", hidden_dim=256),
    ),
    train_cfg=dict(
        rpn=dict(nms_pre=600, iou_threshold=0.7, max_per_img=28),
        rcnn=dict(jittered_count=16),
    ),
    test_cfg=dict(
        rpn=dict(nms_pre=3000, iou_threshold=0.7, max_per_img=300),
        rcnn=dict(
            score_thr=0.02,
            nms=dict(type="nms", iou_threshold=0.4),
            max_per_img=100,
            proposal_iou_threshold=0.3,
        ),
    ),
)
