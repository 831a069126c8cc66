"""Registers FFS and every baseline. The baselines' configs name this in `custom_imports`."""

import ffs_mmdet.plugin  # noqa: F401

# isort: split
import ffs_baselines.csi
import ffs_baselines.dino.detector
import ffs_baselines.dino.tandem
import ffs_baselines.gan.regulariser
import ffs_baselines.real_outliers
import ffs_baselines.stud.clips
import ffs_baselines.stud.distillation
import ffs_baselines.vos.synthesizer
import ffs_baselines.vos_plus  # noqa: F401
