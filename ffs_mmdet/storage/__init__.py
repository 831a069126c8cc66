"""The model directory, literal configs, cached scores and format migrations."""
