"""The proposer and scorer that learn from what a graph's history changed together."""
