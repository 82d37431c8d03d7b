"""The `pgm` command."""
