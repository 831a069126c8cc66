"""Training with MMEngine: runner, loop, resume state, ranks, data pipeline and metric."""
