"""Outlier-aware object detection on MMDetection.

Importing this package is cheap. `ffs_mmdet.plugin` registers its parts with MMDetection.
"""

from ffs_mmdet.compat.ops import install_extension_substitute

install_extension_substitute()
