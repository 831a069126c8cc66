"""From datasets to the paper's tables and figures. See docs/pipeline.md."""
