"""Event context: a teacher writes rationales, and a student learns to write them."""
