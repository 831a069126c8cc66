"""A substitute for the compiled extension of mmcv, and checkpoint loaders that execute nothing."""
