"""The one path from images to decisions, and the fitting and calibration of scores for it."""
