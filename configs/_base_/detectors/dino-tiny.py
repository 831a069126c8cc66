# The `demo` backbone under a DINO-DETR of one scale, from random weights.
_base_ = ["dino-r50.py"]

attention = dict(embed_dims=64, num_heads=4, num_levels=1)
feed_forward = dict(embed_dims=64, feedforward_channels=128)
model = dict(
    num_queries=16,
    num_feature_levels=1,
    data_preprocessor=dict(mean=[80.0] * 3, std=[64.0] * 3),
    backbone=dict(
        depth=18,
        stem_channels=16,
        base_channels=16,
        num_stages=2,
        strides=(1, 2),
        dilations=(1, 1),
        out_indices=(1,),
        frozen_stages=-1,
        init_cfg=None,
    ),
    neck=dict(in_channels=[32], out_channels=64, num_outs=1, norm_cfg=dict(num_groups=8)),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=feed_forward)),
    decoder=dict(
        num_layers=2,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=64, num_heads=4),
            cross_attn_cfg=attention,
            ffn_cfg=feed_forward,
        ),
    ),
    positional_encoding=dict(num_feats=32),
    bbox_head=dict(embed_dims=64),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=8)),
    test_cfg=dict(max_per_img=16),
)
