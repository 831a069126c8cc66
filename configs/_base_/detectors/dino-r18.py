# DINO-DETR at half the width, on the `mini` backbone. It uses only strides 16 and 32, for speed.
_base_ = ["dino-r50.py"]

attention = dict(embed_dims=128, num_heads=4, num_levels=2)
feed_forward = dict(embed_dims=128, feedforward_channels=1024)
model = dict(
    num_queries=100,
    num_feature_levels=2,
    backbone=dict(
        depth=18, out_indices=(2, 3), init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k")
    ),
    neck=dict(in_channels=[256, 512], out_channels=128, num_outs=2),
    encoder=dict(num_layers=2, layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=feed_forward)),
    decoder=dict(
        num_layers=3,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=128, num_heads=4),
            cross_attn_cfg=attention,
            ffn_cfg=feed_forward,
        ),
    ),
    positional_encoding=dict(num_feats=64),
    bbox_head=dict(embed_dims=128),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=40)),
    test_cfg=dict(max_per_img=40),
)
