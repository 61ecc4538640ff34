"""Model folders: what they hold, and how one is put into service."""
