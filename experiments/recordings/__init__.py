"""How faint a line `jaxvb detect` hears beside its baselines, its false alarms, and its lines in real clips."""
