"""Errors, atomic files, seeds, devices, progress bars and the plugin registry."""
