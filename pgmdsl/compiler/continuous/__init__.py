"""Passes from a model with continuous variables to a Gaussian, or to the routines of a sampler."""
