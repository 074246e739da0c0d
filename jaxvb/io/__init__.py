"""Settings files, tables, output folders and worker processes."""
