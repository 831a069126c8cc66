"""Virtual Outlier Synthesis (Du et al., ICLR 2022)."""
