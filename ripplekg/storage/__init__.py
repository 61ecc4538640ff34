"""The DuckDB store, the in-memory index, the model registry, and questions to them."""
