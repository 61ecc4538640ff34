"""Predicting cascades: the engine, its patterns and its scorers."""
