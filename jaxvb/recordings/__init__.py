"""From hydrophone files to tables of lines."""
