"""Exact inference: variable elimination and Gaussian conditioning."""
