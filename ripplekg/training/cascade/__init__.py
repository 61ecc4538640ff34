"""Training what predicts cascades: patterns, TAUS and its context."""
