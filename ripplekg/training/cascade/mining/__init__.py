"""Mining patterns from labelled cascades alone."""
