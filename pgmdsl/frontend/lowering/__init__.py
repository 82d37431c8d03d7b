"""Builds a `Model` from declarations, with the validation shared by all front ends."""
