"""Estimates and diagnostics, on plain arrays."""
