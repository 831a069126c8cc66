_base_ = ["r50.py"]

model = dict(
    data_preprocessor=dict(std=[57.375, 57.12, 58.395]),
    backbone=dict(
        _delete_=True,
        type="RegNet",
        arch="regnetx_4.0gf",
        style="pytorch",
        frozen_stages=1,
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="open-mmlab://regnetx_4.0gf"),
    ),
    neck=dict(in_channels=[80, 240, 560, 1360]),
)
