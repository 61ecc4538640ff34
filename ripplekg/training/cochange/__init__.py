"""Fitting the co-change model to labels from history."""
