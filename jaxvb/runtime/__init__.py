"""Settings, output folders, batching and worker processes."""
