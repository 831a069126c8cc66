"""Planning and executing runs, without repeating a training."""
