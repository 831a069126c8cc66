"""The scripts that `mim train ffs_mmdet` and `mim test ffs_mmdet` run."""
