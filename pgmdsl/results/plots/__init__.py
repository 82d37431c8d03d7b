"""Graphs and charts, drawn from a model or from plain arrays."""
