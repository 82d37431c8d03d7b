"""Inference over a table of cases, for scoring its rows and for fitting a model to them."""
