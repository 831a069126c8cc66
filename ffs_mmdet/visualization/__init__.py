"""Drawings and figures of images with their known and unknown boxes."""
