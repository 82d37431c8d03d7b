"""Checks that evidence is feasible and that a density is proper, and their error messages."""
