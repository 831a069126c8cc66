"""The baselines of the FFS paper, registered through the same interfaces as FFS."""

import ffs_mmdet  # noqa: F401  (lets MMDetection import without compiled ops)
