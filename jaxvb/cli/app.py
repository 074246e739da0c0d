"""The `jaxvb` command. Commands import their work inside their bodies, so that `--help` is instant."""
