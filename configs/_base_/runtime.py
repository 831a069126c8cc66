default_scope = "mmdet"
runner_type = "FFSRunner"
custom_imports = dict(imports=["ffs_mmdet.plugin"])
randomness = dict(seed=0)
env_cfg = dict(dist_cfg=dict(backend="nccl"), mp_cfg=dict(mp_start_method="fork"))
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    # MMEngine deletes the oldest checkpoint before it writes the next; a complete one remains.
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=1000, max_keep_ckpts=2),
)
log_processor = dict(by_epoch=False, window_size=50)
visualizer = dict(type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")])

val_evaluator = dict(type="OutlierMetric", protocol="A")
test_evaluator = val_evaluator
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
