"""Propagation from a source to the receivers."""
