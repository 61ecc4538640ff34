"""The papers' baselines and tables. Serving reaches them only through the table of scorers."""
