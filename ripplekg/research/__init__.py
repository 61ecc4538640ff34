"""The papers' baselines and tables, and bench. Serving code imports none of it."""
