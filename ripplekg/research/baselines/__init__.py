"""The scorers that the CascadeKG paper compares, at sizes that train on a CPU."""
