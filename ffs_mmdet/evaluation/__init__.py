"""The detections file, and metrics as pure functions of its columns: no model and no torch."""
