"""Every workaround for the compiler, and nothing else."""
