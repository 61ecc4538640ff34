"""The comparisons of the CascadeKG paper: scorers, candidates and ways to calibrate."""
