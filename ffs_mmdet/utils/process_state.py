"""What a command changed in this process, so that lower layers can read it."""

# The names of the process-wide speed-ups that `tools.process` applied.
process_speedups: set[str] = set()
# The optional dependencies of MMDetection that the running command has no use for.
unused_optional_modules: set[str] = set()
