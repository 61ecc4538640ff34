"""Labels: what truly follows from an event, and where that is learned from."""
