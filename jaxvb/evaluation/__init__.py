"""Calibration, Monte Carlo studies and their metrics."""
