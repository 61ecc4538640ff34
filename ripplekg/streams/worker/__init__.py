"""The worker, which puts events on the log and publishes their update sets."""
