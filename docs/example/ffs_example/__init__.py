"""An example plugin package: the method `noise`, the score `margin`, the backend `threshold`."""
