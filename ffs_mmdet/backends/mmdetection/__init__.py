"""MMDetection's detectors as a backend, and converters of other people's checkpoints."""
