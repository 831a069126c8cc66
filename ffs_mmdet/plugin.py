"""Registers `models` and `engine` with MMDetection. Configs name this in `custom_imports`."""

from ffs_mmdet.utils.garbage_collection import pause_garbage_collection
from ffs_mmdet.utils.optional_imports import hide_unused_optional_modules

with pause_garbage_collection(), hide_unused_optional_modules():
    import ffs_mmdet.engine.data_pipeline
    import ffs_mmdet.engine.metric
    import ffs_mmdet.engine.runner
    import ffs_mmdet.models.dinov2.backbone
    import ffs_mmdet.models.dinov2.detector
    import ffs_mmdet.models.dinov2.proposal_head
    import ffs_mmdet.models.dinov2.roi_head
    import ffs_mmdet.models.ffs.synthesizer
    import ffs_mmdet.models.roi_head  # noqa: F401
    from ffs_mmdet.engine.packaged_configs import register_config_prefix

register_config_prefix()
