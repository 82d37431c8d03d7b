"""Evaluating and validating tables, for nodes, factors and likelihoods."""
