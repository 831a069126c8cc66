"""Datasets in their publishers' layouts, inlier and outlier splits, and generated scenes."""
