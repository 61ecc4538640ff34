"""The trainer, which follows the log and keeps the promise in force."""
