"""Where a source is."""
