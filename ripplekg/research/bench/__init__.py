"""`ripplekg bench`: speed and scale, side by side with two baselines."""
