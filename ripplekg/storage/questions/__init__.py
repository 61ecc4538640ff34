"""Questions about a home, and exports of it."""
