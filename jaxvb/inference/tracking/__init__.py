"""Lines and combs, followed through time."""
