"""Fitting a model's nodes to a table of cases."""
