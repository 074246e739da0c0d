"""From samples to whitened spectra."""
