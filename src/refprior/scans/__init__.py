"""Many signal points: running, keeping and combining their results."""
