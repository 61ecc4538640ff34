"""Replaying a history, and the report on it."""
