"""The `briskrl` command."""
