"""A two-stage detector on frozen DINOv2 features, whose proposals are class-agnostic."""
