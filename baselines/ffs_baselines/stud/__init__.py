"""Spatial-Temporal Unknown Distillation (Du et al., CVPR 2022)."""
