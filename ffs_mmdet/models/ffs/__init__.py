"""Flow Feature Synthesis (Kumar et al., CVPR 2023)."""
