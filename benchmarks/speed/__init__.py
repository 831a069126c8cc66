"""`make bench`: interleaved timings against the fastest alternative. See docs/speed.md."""
