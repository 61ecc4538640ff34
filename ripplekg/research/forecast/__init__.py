"""The standard forecasting test, and the continual protocol."""
