"""What leaves RippleKG for other programs."""
